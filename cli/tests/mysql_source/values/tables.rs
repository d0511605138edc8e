//! Tables of hard values. Each has an `id`, and is checked against what the server itself says.

use base64::prelude::{BASE64_STANDARD, Engine};
use forebay_testkit::{Mysql, MysqlKind};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::extremes;

/// Makes and fills the tables.
pub async fn script(server: &Mysql) -> String {
    let kind = server.kind();
    let old_times = format!(
        "SET GLOBAL mysql56_temporal_format = OFF; {} SET GLOBAL mysql56_temporal_format = ON;",
        extreme_table("old_times", extremes::TEMPORAL)
    );
    let tables = [
        extreme_table("extremes", &extremes::of(kind)),
        kind.choose(String::new(), old_times),
        drawn_table(kind),
        text_table(&charsets(server).await),
    ];
    tables.join("\n")
}

/// `rows` gives a table's rows in the order of their ids.
pub async fn check(server: &Mysql, rows: impl Fn(&str) -> Vec<Value>) {
    check_extremes(&rows("extremes"), &extremes::of(server.kind()));
    if server.kind() == MysqlKind::Mariadb {
        check_extremes(&rows("old_times"), extremes::TEMPORAL);
    }
    assert_eq!(rows("drawn").len(), DRAWN_ROWS);
    check_texts(&rows("texts"), &charsets(server).await);
}

fn table(name: &str, columns: &[String], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> =
        rows.enumerate().map(|(id, row)| format!("({id}, {})", row.join(", "))).collect();
    format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, {}); INSERT INTO {name} VALUES {};",
        columns.join(", "),
        rows.join(",\n")
    )
}

fn extreme_table(name: &str, types: &[(&str, &[&str])]) -> String {
    let columns: Vec<_> =
        types.iter().enumerate().map(|(at, of)| format!("c{at} {}", of.0)).collect();
    let constant = |value: &&str| match value.split_once(" => ") {
        Some((sql, _)) => sql.to_owned(),
        None => format!("'{}'", value.replace('\'', "''")),
    };
    let row =
        |at: usize| types.iter().map(|of| of.1.get(at).map_or("NULL".into(), constant)).collect();
    table(name, &columns, (0..types.iter().map(|of| of.1.len()).max().unwrap()).map(row))
}

fn check_extremes(rows: &[Value], types: &[(&str, &[&str])]) {
    for (column, (of, values)) in types.iter().enumerate() {
        for (row, value) in values.iter().enumerate() {
            let expected = value.split_once(" => ").map_or(*value, |(_, arrival)| arrival);
            let found = &rows[row][format!("c{column}")];
            let is_marked = of.contains("CHARSET") && expected.starts_with("0x");
            let found = if is_marked { &found["base64"] } else { found };
            match found {
                Value::String(base64) if expected.starts_with("0x") => {
                    let bytes = BASE64_STANDARD.decode(base64).unwrap();
                    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                    assert_eq!(hex, expected[2..], "{of}");
                }
                Value::String(text) => assert_eq!(text, expected, "{of}"),
                _ => assert_eq!(found, &expected.parse::<Value>().unwrap(), "{of}"),
            }
        }
    }
}

const DRAWN_ROWS: usize = 300;

/// What a SELECT prints is right by definition, so these need only arrive the same both ways.
fn drawn_table(kind: MysqlKind) -> String {
    let labels = |count| (0..count).map(|at| format!("'l{at}'")).collect::<Vec<_>>().join(", ");
    let mut columns = vec!["f FLOAT".to_owned(), "d DOUBLE".into(), "j JSON".into()];
    columns.extend([format!("e ENUM({})", labels(300)), format!("s SET({})", labels(64))]);
    columns.push(format!("i {}", kind.choose("TEXT", "INET6")));
    columns.push(format!("z TEXT {}", kind.choose("", "COMPRESSED")));
    let shapes = (0..12).map(|at| (3 * at % 19, at));
    columns.extend(
        shapes
            .clone()
            .map(|(whole, scale)| format!("n{scale} DECIMAL({}, {scale})", whole + scale + 1)),
    );
    let mut random = StdRng::seed_from_u64(6);
    let row = |id: usize| {
        let float = f32::from_bits(random.random::<u32>() & !(1 << 23));
        let double = f64::from_bits(random.random::<u64>() & !(1 << 52));
        let near_one = random.random::<f64>() * 10f64.powi(random.random_range(-18..19));
        // The first few documents are too large for offsets of two bytes.
        let json = format!(
            "JSON_OBJECT('a', JSON_ARRAY({double:e}, {near_one:e}, {}, -7), 'p', REPEAT('w', {}))",
            random.random::<i64>() >> random.random_range(0..64),
            if id < 3 { 70_000 } else { id }
        );
        let words = [(); 8].map(|()| ["0", "0", "0", "ffff", "a0"][random.random_range(0..5)]);
        let mut row = vec![format!("{:e}", f64::from(float)), format!("{double:e}"), json];
        row.extend([(id + 1).to_string(), random.random::<u64>().to_string()]);
        row.extend([format!("'{}'", words.join(":")), format!("REPEAT('ab', {id})")]);
        for (whole, scale) in shapes.clone() {
            let sign = ["", "-"][random.random_range(0..2)];
            let mut digits = |count| -> String {
                (0..count).map(|_| ['0', '0', '1', '9'][random.random_range(0..4)]).collect()
            };
            row.push(format!("{sign}{}.{}0", digits(whole + 1), digits(scale)));
        }
        row
    };
    table("drawn", &columns, (0..DRAWN_ROWS).map(row))
}

async fn charsets(server: &Mysql) -> Vec<String> {
    let query = "SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS
                 WHERE CHARACTER_SET_NAME <> 'binary' ORDER BY 1";
    server.sql("", query).await.lines().map(str::to_owned).collect()
}

/// For each character set: the text, its bytes, and the server's own Unicode for it if that gives the
/// same bytes back. The rows are each byte, some longer sequences, and much of Unicode.
fn text_table(charsets: &[String]) -> String {
    let mut random = StdRng::seed_from_u64(7);
    let mut sources: Vec<_> = (0..=255).map(|byte| format!("X'{byte:02x}'")).collect();
    // The servers take surrogates for Unicode, and Rust does not.
    let pairs = (0..60)
        .map(|_| random.random_range(0x8140..0xfeff))
        .filter(|&it| char::from_u32(it).is_some());
    sources.extend(pairs.map(|pair| format!("X'{pair:04x}'")));
    sources.extend(
        ["8790", "815f", "fa5b", "8fa2b7", "8431a439", "e3329a35"].map(|hex| format!("X'{hex}'")),
    );
    let characters: Vec<_> =
        ('\u{80}'..'\u{2700}').chain(('\u{2700}'..'\u{10400}').step_by(7)).collect();
    let unicode = characters.chunks(2000).map(|some| format!("'{}'", String::from_iter(some)));
    let byte_rows = sources.len();
    sources.extend(unicode);
    let each = |word: &dyn Fn(&str) -> String| {
        charsets.iter().map(|name| word(name)).collect::<Vec<_>>().join(", ")
    };
    let columns = each(&|set| format!("t_{set} TEXT CHARSET {set}, b_{set} BLOB, u_{set} TEXT"));
    let texts = each(&|set| {
        let unicode = format!("CONVERT(CONVERT(bytes USING utf8mb4) USING {set})");
        format!("IF(id < {byte_rows}, CONVERT(bytes USING {set}), {unicode}), NULL, NULL")
    });
    let truths = each(&|set| {
        let unicode = format!("CONVERT(t_{set} USING utf8mb4)");
        let back = format!("CAST(CONVERT({unicode} USING {set}) AS BINARY)");
        format!("b_{set} = t_{set}, u_{set} = IF({back} = b_{set}, {unicode}, NULL)")
    });
    let sources = table("sources", &["bytes BLOB".into()], sources.into_iter().map(|it| vec![it]));
    format!(
        "{sources} CREATE TABLE texts (id INT PRIMARY KEY, {columns});
         INSERT INTO texts SELECT id, {texts} FROM sources; UPDATE texts SET {truths}; DROP TABLE sources;"
    )
}

fn check_texts(rows: &[Value], charsets: &[String]) {
    let mut kept_as_bytes = 0;
    for set in charsets {
        let [text, bytes, unicode] = ["t", "b", "u"].map(|column| format!("{column}_{set}"));
        for row in rows {
            let is_exact = !row[&unicode].is_null();
            kept_as_bytes += usize::from(!is_exact && !row[&bytes].is_null());
            let expected = match &row[&bytes] {
                _ if is_exact => row[&unicode].clone(),
                Value::Null => Value::Null,
                bytes => serde_json::json!({ "base64": bytes }),
            };
            assert_eq!(row[&text], expected, "{set}, row {}", row["id"]);
        }
    }
    assert!(charsets.len() > 30 && kept_as_bytes > 100, "{charsets:?} {kept_as_bytes}");
}
