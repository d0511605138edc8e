//! What the binlog says of a table before each statement's rows.

use bytes::Bytes;

use super::Storage;
use super::rows::is_set;
use crate::Result;
use crate::mysql::input::{Input, malformed, name};
use crate::table::subject;
use crate::translate::Engine;
use crate::v1::TableName;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableMap {
    pub table: TableName,
    pub columns: Vec<MappedColumn>,
    /// The places of the columns of the key that the server takes for primary, each with the
    /// characters of its prefix or 0. `None` if there is none, or without full metadata.
    pub key: Option<Vec<(usize, u32)>>,
}

/// What is optional is missing where it does not apply, or where the server was not set to log it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MappedColumn {
    pub storage: Storage,
    pub is_nullable: bool,
    pub name: Option<String>,
    pub is_unsigned: Option<bool>,
    pub collation: Option<u32>,
    /// In the column's character set.
    pub labels: Option<Vec<Bytes>>,
    pub geometry_type: Option<u32>,
    /// MySQL alone.
    pub is_visible: Option<bool>,
}

impl MappedColumn {
    /// With no optional metadata.
    pub fn new(storage: Storage, is_nullable: bool) -> Self {
        Self {
            storage,
            is_nullable,
            name: None,
            is_unsigned: None,
            collation: None,
            labels: None,
            geometry_type: None,
            is_visible: None,
        }
    }
}

impl TableMap {
    /// More than either engine allows.
    const MAX_COLUMNS: usize = 8192;

    pub(super) fn parse(mut input: Input, engine: Engine) -> Result<Self> {
        let mut next_name = || -> Result<String> {
            let text = name(input.counted(1)?)?;
            input.skip(1).map(|()| text)
        };
        let table = TableName { namespace: next_name()?, name: next_name()? };
        let subject = format!("the map of {}", subject(&table));
        let mut map = Self { table, columns: Vec::new(), key: None };
        map.read_columns(input, engine).map_err(|error| error.context(subject))?;
        Ok(map)
    }

    pub fn has_full_metadata(&self) -> bool {
        self.columns.iter().all(|column| column.name.is_some())
    }

    fn read_columns(&mut self, mut input: Input, engine: Engine) -> Result<()> {
        let codes = input.packed_bytes()?;
        if codes.len() > Self::MAX_COLUMNS {
            return Err(malformed("it has too many columns"));
        }
        let mut metadata = Input(input.packed_bytes()?);
        let nullable = input.take(codes.len().div_ceil(8))?;
        for (at, &code) in codes.iter().enumerate() {
            let storage = Storage::parse(code, &mut metadata)?;
            self.columns.push(MappedColumn::new(storage, is_set(nullable, at)));
        }
        if !metadata.is_empty() {
            return Err(malformed("it has more metadata than its columns take"));
        }
        while !input.is_empty() {
            self.read_optional(input.u8()?, Input(input.packed_bytes()?), engine)?;
        }
        Ok(())
    }

    /// Each field lists only the columns that it applies to.
    fn read_optional(&mut self, field: u8, mut input: Input, engine: Engine) -> Result<()> {
        use Storage::*;
        let applies = |storage: Storage| match field {
            1 => matches!(storage, Integer { .. } | Float | Double | Decimal { .. } | Year),
            2 | 3 => match storage {
                Geometry { .. } => engine == Engine::Mariadb,
                _ => matches!(storage, Char { .. } | Varchar { .. } | Blob { .. } | Vector { .. }),
            },
            5 => matches!(storage, Set { .. }),
            6 => matches!(storage, Enum { .. }),
            7 => matches!(storage, Geometry { .. }),
            10 | 11 => matches!(storage, Enum { .. } | Set { .. }),
            _ => true,
        };
        let mut columns: Vec<_> =
            self.columns.iter_mut().filter(|column| applies(column.storage)).collect();
        let no_column = || malformed("it speaks of a column that it does not have");
        match field {
            // Signedness and visibility. These bits run from the highest of each byte.
            1 | 12 => {
                let bits = input.take(columns.len().div_ceil(8))?;
                for (at, column) in columns.into_iter().enumerate() {
                    let flag =
                        if field == 1 { &mut column.is_unsigned } else { &mut column.is_visible };
                    *flag = Some(bits[at / 8] & 0x80 >> (at % 8) != 0);
                }
            }
            // The most common collation, and then the exceptions.
            2 | 10 => {
                let common = input.packed_u32()?;
                columns.iter_mut().for_each(|column| column.collation = Some(common));
                while !input.is_empty() {
                    let column =
                        columns.get_mut(input.packed_u32()? as usize).ok_or_else(no_column)?;
                    column.collation = Some(input.packed_u32()?);
                }
            }
            3..=7 | 11 => {
                for column in columns {
                    match field {
                        4 => column.name = Some(name(input.packed_bytes()?)?),
                        5 | 6 => column.labels = Some(labels(&mut input)?),
                        7 => column.geometry_type = Some(input.packed_u32()?),
                        _ => column.collation = Some(input.packed_u32()?),
                    }
                }
            }
            // The key, without prefixes and with.
            8 | 9 => {
                let key = self.key.insert(Vec::new());
                while !input.is_empty() {
                    let at = Some(input.packed_u32()? as usize).filter(|&at| at < columns.len());
                    let prefix = if field == 9 { input.packed_u32()? } else { 0 };
                    key.push((at.ok_or_else(no_column)?, prefix));
                }
            }
            // Such as the dimensions of vectors. Nothing optional changes how a row is laid out.
            _ => {}
        }
        Ok(())
    }
}

fn labels(input: &mut Input) -> Result<Vec<Bytes>> {
    let count = u16::try_from(input.packed()?).map_err(|_| malformed("it has too many labels"))?;
    (0..count).map(|_| input.packed_bytes().map(Bytes::copy_from_slice)).collect()
}
