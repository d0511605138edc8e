//! What the random source never does.

use super::model::{column, of_source};
use super::*;
use crate::Table;
use crate::clock::now_us;
use crate::postgres::values::UNCHANGED;
use crate::v1::Operation::{
    self, CopiedRow, CopyBegin, CopyComplete, CopyEnd, Insert, SchemaChange, Update,
};
use crate::v1::user_type::Definition;
use crate::v1::{
    Change, EnumLabel, EnumType, GetQuery, HistoryQuery, ListTablesQuery, Origin, PostgresOrigin,
    ScanQuery, TableName, TableSchema, UserType, origin,
};
use crate::versioned::keys;
use crate::versioned::query::refusal_if_early;
use crate::versioned::store::Batch;
use crate::versioned::stored::{FORMAT, Head};

pub fn table(edit: impl FnOnce(&mut TableSchema)) -> Arc<Table> {
    let mut schema = TableSchema {
        table: Some(TableName { namespace: "s".into(), name: "t".into() }),
        columns: (0..2).map(column).collect(),
        key: vec![0],
        ..TableSchema::default()
    };
    edit(&mut schema);
    Table::new(schema).unwrap()
}

/// A transaction of its own.
pub fn record(table: &Arc<Table>, operation: Operation, after: &[Value], time_us: i64) -> Delivery {
    let after = Some(Row { values: after.to_vec() }).filter(|_| !after.is_empty());
    let origin = Some(Origin { commit_time_us: time_us, engine: Some(of_source()) });
    let change = Change { operation: operation.into(), after, origin, ..Change::default() };
    Delivery { change, table: Some(table.clone()), ends_transaction: true, ..Delivery::default() }
}

impl Lab {
    pub fn take(&mut self, records: impl IntoIterator<Item = Delivery>) {
        for record in records {
            let offset = self.writer.progress().map_or(0, |progress| progress.offset);
            self.write(&[Delivery { offset, ..record }]);
            self.commit("s", offset + 1);
        }
    }

    fn scan(&self) -> Result<Vec<Vec<Value>>, QueryError> {
        self.rows(scan(None))
    }
}

fn scan(moment: Option<Moment>) -> QueryMirrorRequest {
    request("t", moment, Query::Scan(ScanQuery::default()))
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(answer: Result<T, QueryError>, cause: &str) {
    assert!(
        matches!(&answer, Err(QueryError::Unavailable(it)) if it.contains(cause)),
        "{answer:?}"
    );
}

#[test]
fn a_copy_made_while_capture_is_behind_hides_no_earlier_commit() {
    let (mut lab, t) = (Lab::new(""), table(|_| ()));
    let own = |operation, time_us| {
        let mut record = record(&t, operation, &[], time_us);
        let engine = origin::Engine::Postgres(PostgresOrigin::default());
        record.change.origin.as_mut().unwrap().engine = Some(engine);
        record
    };
    let insert = |time_us| record(&t, Insert, &[integer(time_us), integer(0)], time_us);
    let is_early = |lab: &Lab, time_us| refusal_if_early(&lab.engine, time_us).is_some();
    assert!(!is_early(&lab, 9));
    lab.take([own(CopyBegin, 10), own(CopyEnd, 20)]);
    assert_eq!([9, 10, 25].map(|time_us| is_early(&lab, time_us)), [true, false, false]);
    lab.take([insert(30), own(CopyBegin, 90)]);
    lab.take([insert(40), insert(39), insert(50), own(CopyEnd, 95)]);
    let offset = |time_us, complete_through_us| {
        answer(&lab.engine, &scan(Some(Moment::TimeUs(time_us))), complete_through_us)
            .map(|it| it.offset)
    };
    assert_unavailable(offset(9, 0), "before the mirror's kept history");
    assert_unavailable(offset(19, 0), "its copy had not ended");
    for (time_us, expected) in [(20, 2), (39, 3), (40, 6), (49, 6)] {
        assert_eq!(offset(time_us, 0), Ok(expected), "{time_us}");
    }
    assert_eq!(offset(50, 49), Err(QueryError::NotReached));
    assert_eq!((offset(94, 94), offset(95, 95)), (Ok(7), Ok(8)));
    assert_eq!(lab.rows(scan(Some(Moment::Offset(9)))), Err(QueryError::NotReached));
}

#[test]
fn a_generated_value_that_is_not_sent_is_left_out_or_refused_and_never_guessed() {
    let generated = |engine: &str| {
        table(|schema| {
            schema.columns[0].generation_expression = "c1 + 1".into();
            (schema.engine, schema.key) = (engine.into(), vec![1]);
        })
    };
    let (mut lab, t) = (Lab::new(""), generated("postgres"));
    lab.take([record(&t, Insert, &[UNCHANGED, integer(7)], 1)]);
    assert_eq!(lab.scan(), Ok(vec![vec![integer(7)]]));
    let schema = lab.pages(scan(None)).unwrap().remove(0).schema.unwrap();
    assert_eq!((schema.columns, schema.key), (vec![column(1)], vec![0]));

    let (mut lab, t) = (Lab::new(""), generated("mysql"));
    lab.take([record(&t, Insert, &[integer(8), integer(7)], 1)]);
    assert_eq!(lab.scan(), Ok(vec![vec![integer(8), integer(7)]]));
    lab.take([record(&t, Update, &[UNCHANGED, integer(7)], 2)]);
    assert_unavailable(lab.scan(), "column \"c0\" in the row (c1=7)");
}

#[test]
fn a_table_whose_rows_are_in_doubt_waits_for_a_copy() {
    let labelled = |text: &str| {
        let labels = vec![EnumLabel { id: 1, text: text.into() }];
        let definition = Some(Definition::Enumeration(EnumType { labels }));
        table(|schema| schema.types = vec![UserType { definition, ..UserType::default() }])
    };
    let (old, row) = (labelled("old"), [integer(1), integer(2)]);
    let respelt =
        Delivery { previous: Some(old.clone()), ..record(&labelled("new"), SchemaChange, &[], 2) };
    let unannounced = record(&table(|schema| schema.columns[1].id = 5), Insert, &row, 2);
    for doubtful in [respelt, unannounced] {
        let (mut lab, t) = (Lab::new(""), doubtful.table.clone().unwrap());
        lab.take([record(&old, Insert, &row, 1), doubtful]);
        assert_unavailable(lab.scan(), "forebay pipeline recopy");
        lab.take([
            record(&t, CopyBegin, &[], 3),
            record(&t, CopiedRow, &row, 3),
            record(&t, CopyEnd, &[], 3),
        ]);
        assert_eq!(lab.scan(), Ok(vec![row.to_vec()]));

        lab.writer.start_afresh(true).unwrap();
        assert_unavailable(lab.scan(), "holds nothing yet");
        lab.take([record(&t, Insert, &row, 4)]);
        assert_unavailable(lab.scan(), "forebay pipeline recopy");
    }
}

#[test]
fn a_cancelled_copy_leaves_the_old_rows_and_then_nothing_of_its_own() {
    let (mut lab, t) = (Lab::new(""), table(|_| ()));
    let rows = [[1, 0], [2, 0], [3, 0]].map(|row| row.map(integer).to_vec());
    lab.take([record(&t, Insert, &rows[0], 1), record(&t, CopyBegin, &[], 2)]);
    lab.take([
        record(&t, CopiedRow, &rows[1], 3),
        Delivery { table: None, ..record(&t, CopyComplete, &[], 4) },
    ]);
    lab.take([record(&t, Insert, &rows[2], 5)]);
    while lab.writer.do_chore(now_us()).unwrap() {}
    assert_eq!(lab.scan(), Ok(vec![rows[0].clone(), rows[2].clone()]));
    assert_eq!(fragile::pairs(&*lab.engine.store, vec![keys::ROWS]..vec![keys::END]).len(), 2);
}

#[test]
fn a_mirror_that_began_late_does_not_pass_off_its_start_as_an_empty_database() {
    let (mut lab, t) = (Lab::new(""), table(|_| ()));
    lab.write(&[Delivery { offset: 5, transaction_end: 8, ..record(&t, CopyBegin, &[], 1) }]);
    lab.commit("s", 8);
    let list = Query::ListTables(ListTablesQuery {});
    let tables = |offset| lab.pages(request("", Some(Moment::Offset(offset)), list.clone()));
    (4..8).for_each(|offset| assert_unavailable(tables(offset), "begins at offset 8"));
    assert_eq!(tables(8).unwrap()[0].tables.len(), 1);
}

#[test]
fn versions_that_were_cleared_as_a_range_hide_no_older_one_in_a_file() {
    let (mut lab, t) = (Lab::new(""), table(|_| ()));
    let put = |key, value| record(&t, Insert, &[integer(key), integer(value)], 1);
    // A restart moves what is in memory to a file, and the first file has no filter.
    for records in [vec![put(0, 0)], (0..40).map(|key| put(key, 1)).collect()] {
        lab.take(records);
        lab = lab.restart("");
    }
    lab.take((2..9).map(|value| put(7, value)));
    lab.commit("s", 41);
    while lab.writer.discard_some().unwrap() {}
    lab.take((0..9).map(|value| put(8, value)));
    for _ in 0..2 {
        // The seek for this moment lands in the range.
        let get =
            request("t", Some(Moment::Offset(44)), Query::Get(GetQuery { key: vec![integer(7)] }));
        assert_eq!(lab.rows(get), Ok(vec![vec![integer(7), integer(1)]]));
        lab = lab.restart("");
    }
}

#[test]
fn a_new_key_is_followed_and_ends_the_history_under_the_old_one() {
    let (mut lab, old, new) = (Lab::new(""), table(|_| ()), table(|schema| schema.key = vec![1]));
    let rows = [[1, 2], [2, 1]].map(|row| row.map(integer).to_vec());
    lab.take(rows.iter().map(|row| record(&old, Insert, row, 1)));
    lab.take([Delivery { previous: Some(old), ..record(&new, SchemaChange, &[], 2) }]);
    assert_eq!(lab.scan(), Ok(vec![rows[1].clone(), rows[0].clone()]));
    let history = request("t", None, Query::History(HistoryQuery { key: vec![integer(1)] }));
    let versions = lab.pages(history).unwrap().remove(0).versions;
    let versions: Vec<_> =
        versions.into_iter().map(|it| (it.offset, it.row.unwrap().values)).collect();
    assert_eq!(versions, [(3, rows[1].clone())]);
}

#[test]
fn a_scan_holds_its_moment_against_the_sweep_but_not_against_a_rollback() {
    let (mut lab, t) = (Lab::new(""), table(|_| ()));
    let put = |key, value| record(&t, Insert, &[integer(key), integer(value)], 1);
    lab.take([put(1, 0), put(2, 0)]);
    let first = QueryMirrorRequest { page_size: 1, ..scan(None) };
    let page_token = answer(&lab.engine, &first, 0).unwrap().next_page_token;
    let second = QueryMirrorRequest { page_token, ..first };
    lab.take([put(2, 1)]);
    while lab.writer.do_chore(now_us()).unwrap() {}
    assert_unavailable(lab.rows(scan(Some(Moment::Offset(1)))), "begins at offset 2");
    assert_eq!(lab.rows(second.clone()), Ok(vec![vec![integer(2), integer(0)]]));
    lab.commit("s", 2);
    assert_unavailable(lab.rows(second.clone()), "rolled back");
    let garbled = QueryMirrorRequest { page_token: "\u{7f}".into(), ..second };
    assert!(matches!(lab.rows(garbled), Err(QueryError::Invalid(_))));
}

#[test]
fn an_earlier_writer_is_shut_out_and_a_newer_format_is_refused() {
    let mut lab = Lab::new("");
    let open = || Writer::open(lab.engine.clone(), settings(""));
    let mut successor = open().unwrap();
    assert!(lab.writer.work(|_| Ok(())).is_err() && successor.work(|_| Ok(())).is_ok());
    let mut batch = Batch::default();
    batch.put(keys::HEAD, &Head { format: FORMAT + 1, ..Head::default() }.encode_to_vec());
    lab.engine.store.write(&batch, Durability::Buffered).unwrap();
    assert!(open().is_err_and(|error| error.to_string().contains("has format 2")));
}
