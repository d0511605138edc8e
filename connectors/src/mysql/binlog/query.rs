//! A logged statement, with the settings that give its text a meaning.

use bytes::Bytes;

use super::payload::inflate_event;
use crate::Result;
use crate::mysql::input::{Input, name};
use crate::translate::Engine;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Query {
    /// The session's default one, or empty.
    pub database: String,
    /// In the character set of `client_collation`.
    pub text: Bytes,
    /// Not 0 if the statement failed after it had changed something.
    pub error_code: u16,
    pub sql_mode: Option<u64>,
    pub client_collation: Option<u32>,
    pub connection_collation: Option<u32>,
    pub server_collation: Option<u32>,
    /// MySQL's `default_collation_for_utf8mb4`.
    pub utf8mb4_collation: Option<u32>,
    /// MariaDB's `character_set_collations`: a collation of the set, and the default in its place.
    pub charset_collations: Vec<(u32, u32)>,
    /// Only if the statement used it.
    pub time_zone: Option<String>,
    pub explicit_defaults_for_timestamp: Option<bool>,
    pub alter_phase: Option<AlterPhase>,
}

/// With `binlog_alter_two_phase`, MariaDB logs an ALTER as it starts and again as it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AlterPhase {
    Start,
    Commit,
    Rollback,
}

impl Query {
    pub(super) fn parse(body: &Bytes, engine: Engine, more_header_bytes: usize) -> Result<Self> {
        let mut input = Input(body);
        let (_thread, _seconds, database_bytes) = (input.u32()?, input.u32()?, input.u8()?);
        let (error_code, status_bytes) = (input.u16()?, input.u16()?);
        input.skip(more_header_bytes)?;
        let mut status = Input(input.take(status_bytes.into())?);
        let database = name(input.take(database_bytes.into())?)?;
        input.skip(1)?;
        let text = body.slice_ref(input.0);
        let mut query = Self { database, text, error_code, ..Self::default() };
        while !status.is_empty() {
            query.read_status(&mut status, engine == Engine::Mariadb)?;
        }
        Ok(query)
    }

    pub(super) fn inflated(self) -> Result<Self> {
        Ok(Self { text: inflate_event(&self.text)?.into(), ..self })
    }

    fn read_status(&mut self, input: &mut Input, is_mariadb: bool) -> Result<()> {
        const MARIADB_EXPLICIT_DEFAULTS: u32 = 1 << 24;
        const TOO_MANY_DATABASES: u8 = 254;
        let id = |input: &mut Input| input.u16().map(u32::from);
        match (input.u8()?, is_mariadb) {
            (0, _) => {
                let flags = input.u32()?;
                if is_mariadb {
                    self.explicit_defaults_for_timestamp =
                        Some(flags & MARIADB_EXPLICIT_DEFAULTS != 0);
                }
            }
            (1, _) => self.sql_mode = Some(input.u64()?),
            (4, _) => {
                self.client_collation = Some(id(input)?);
                self.connection_collation = Some(id(input)?);
                self.server_collation = Some(id(input)?);
            }
            (5, _) => self.time_zone = Some(name(input.counted(1)?)?),
            (16, _) => self.explicit_defaults_for_timestamp = Some(input.u8()? != 0),
            (18, _) => self.utf8mb4_collation = Some(id(input)?),
            (130, true) => {
                self.alter_phase = match input.u8()? {
                    flags if flags & 2 != 0 => Some(AlterPhase::Start),
                    flags if flags & 4 != 0 => input.skip(8).map(|()| Some(AlterPhase::Commit))?,
                    flags if flags & 8 != 0 => {
                        input.skip(8).map(|()| Some(AlterPhase::Rollback))?
                    }
                    _ => None,
                };
            }
            (131, true) => {
                for _ in 0..input.u8()? {
                    self.charset_collations.push((id(input)?, id(input)?));
                }
            }
            // The steps of AUTO_INCREMENT, and a length for relay logs.
            (3 | 10, _) => input.skip(4)?,
            // The catalog.
            (6, _) => _ = input.counted(1)?,
            // The language of dates, and the session's `collation_database`.
            (7 | 8, _) => input.skip(2)?,
            // The microseconds of its time.
            (13, _) | (128, true) => input.skip(3)?,
            // The tables of a multi-table UPDATE, and the transaction of DDL.
            (9 | 17, _) | (129, true) => input.skip(8)?,
            // The user and the host that ran it.
            (11, _) => _ = (input.counted(1)?, input.counted(1)?),
            (12, _) => {
                let databases = Some(input.u8()?).filter(|&count| count != TOO_MANY_DATABASES);
                for _ in 0..databases.unwrap_or(0) {
                    input.terminated();
                }
            }
            // Whether tables must have a key, and are encrypted.
            (19 | 20, _) => input.skip(1)?,
            // Its length is not known. Servers write new ones last, so that replicas may stop here.
            _ => input.0 = &[],
        }
        Ok(())
    }
}
