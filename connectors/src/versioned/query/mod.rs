//! Answers queries from what is committed, one page at a time. A page is bounded in its size and in
//! the work that it takes, so it may have a token and no row.

mod history;
mod page;
mod rows;

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tokio::sync::watch;

use super::catalog::Entry;
use super::engine::{Engine, View};
use super::timeline::Mark;
use crate::Error;
use crate::blocking::blocking;
use crate::clock::now_us;
use crate::error::shorten;
use crate::v1::as_of::Moment;
use crate::v1::query_mirror_request::Query;
use crate::v1::{MirrorTable, QueryMirrorRequest, QueryMirrorResponse};

const PAGE_TABLES: usize = 4096;
/// A query is begun again if a sweep or a rollback began meanwhile.
const MAX_ATTEMPTS: usize = 4;

type Answer<T = QueryMirrorResponse> = Result<T, QueryError>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The moment is before the history or the copy.
    #[error("{0}")]
    Unavailable(String),
    #[error("the mirror has not reached that moment yet")]
    NotReached,
    #[error(transparent)]
    Failed(#[from] Error),
}

/// A handle on a mirror. It keeps the store open.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(super) engine: watch::Receiver<Option<Arc<Engine>>>,
    pub(super) offset: watch::Receiver<u64>,
}

impl Reader {
    /// Waits until the store is open. A time is taken as reached if it is at or before
    /// `complete_through_us`, or if the mirror has a later commit of the source.
    pub async fn query(&self, request: QueryMirrorRequest, complete_through_us: i64) -> Answer {
        let mut opened = self.engine.clone();
        let engine = opened.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let engine = engine.ok_or_else(|| Error::transient("the mirror's task has ended"))?;
        let work = move || answer(&engine, &request, complete_through_us);
        blocking(work).await?
    }

    /// See [`refusal_if_early`].
    pub async fn refusal_if_early(&self, time_us: i64) -> Option<QueryError> {
        let engine = self.engine.borrow().clone()?;
        blocking(move || refusal_if_early(&engine, time_us)).await.ok()?
    }

    /// The committed offset. It goes down with a rollback.
    pub fn offset(&self) -> watch::Receiver<u64> {
        self.offset.clone()
    }
}

/// Where the next page begins.
#[derive(Clone, PartialEq, Message)]
struct Token {
    #[prost(fixed64, tag = "1")]
    epoch: u64,
    #[prost(uint64, tag = "2")]
    moment: u64,
    /// Of a row, or a table's name.
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    /// How many of the equal rows with that key were given. For a history, the moment reached.
    #[prost(uint64, tag = "4")]
    given: u64,
    #[prost(uint32, tag = "5")]
    bucket: u32,
}

/// One page's reading.
struct Reading<'a> {
    engine: &'a Engine,
    view: View,
    moment: u64,
    token: Option<Token>,
    max_items: usize,
}

/// Blocks.
pub(super) fn answer(
    engine: &Engine,
    request: &QueryMirrorRequest,
    complete_through_us: i64,
) -> Answer {
    let token = Some(&request.page_token[..]).filter(|it| !it.is_empty()).map(Token::decode);
    let token =
        token.transpose().map_err(|_| invalid("the page token is not one that a mirror gave"))?;
    let as_of = request.as_of.as_ref().and_then(|as_of| as_of.moment);
    for _ in 0..MAX_ATTEMPTS {
        let Some(view) = engine.view() else {
            return Err(match as_of {
                Some(Moment::Offset(1..)) => QueryError::NotReached,
                Some(Moment::TimeUs(time_us)) if time_us > complete_through_us => {
                    QueryError::NotReached
                }
                _ => unavailable(
                    "the mirror holds nothing yet; `forebay pipeline wait` waits for it",
                ),
            });
        };
        let as_of = match &token {
            Some(token) if token.epoch != view.epoch => {
                return Err(unavailable(
                    "the mirror was rolled back or rebuilt meanwhile; start again",
                ));
            }
            Some(token) => Some(Moment::Offset(token.moment)),
            None => as_of,
        };
        let answer = resolve(engine, &view, as_of, complete_through_us).and_then(|mark| {
            let max_items =
                Some(request.page_size as usize).filter(|it| *it > 0).unwrap_or(usize::MAX);
            let reading =
                Reading { engine, view, moment: mark.end, token: token.clone(), max_items };
            let page = reading.read(request)?;
            Ok(QueryMirrorResponse { offset: mark.end, commit_time_us: mark.time_us, ..page })
        });
        // An export goes on to its next table after a last page.
        let is_export = matches!(&request.query, Some(Query::Scan(scan)) if scan.unordered);
        let goes_on =
            answer.as_ref().ok().filter(|page| is_export || !page.next_page_token.is_empty());
        if engine.confirm(&view, goes_on.map(|page| page.offset), now_us()) {
            return answer;
        }
    }
    Err(Error::transient("the mirror's history kept changing during the query; try again").into())
}

/// The refusal of a time that is before all that the mirror has. Only a commit from that long ago,
/// which capture has yet to bring, could change it. Blocks.
pub(super) fn refusal_if_early(engine: &Engine, time_us: i64) -> Option<QueryError> {
    let view = engine.view().filter(|view| view.latest.time_us > 0)?;
    let refusal = resolve(engine, &view, Some(Moment::TimeUs(time_us)), i64::MAX).err();
    refusal.filter(|refusal| matches!(refusal, QueryError::Unavailable(_)))
}

fn resolve(
    engine: &Engine,
    view: &View,
    as_of: Option<Moment>,
    complete_through_us: i64,
) -> Answer<Mark> {
    let View { horizon, latest, .. } = *view;
    let mark = match as_of {
        None => Some(latest),
        Some(Moment::Offset(offset)) if offset > view.offset => return Err(QueryError::NotReached),
        Some(Moment::Offset(offset)) if offset >= latest.end => Some(latest),
        Some(Moment::Offset(offset)) if offset < horizon.end => None,
        Some(Moment::Offset(offset)) => Some(engine.timeline().at(offset)?),
        Some(Moment::TimeUs(time_us))
            if time_us > complete_through_us && time_us >= latest.source_us =>
        {
            return Err(QueryError::NotReached);
        }
        Some(Moment::TimeUs(time_us)) => engine.timeline().at_time(time_us, horizon, latest)?,
    };
    // The mirror's first moment has no table, which is true only at the start of the stream.
    let is_first = horizon.time_us == 0 && horizon.end < latest.end;
    if let Some(mark) = mark.filter(|mark| !is_first || *mark != horizon || mark.end == 0) {
        return Ok(mark);
    }
    let first = if is_first { engine.timeline().after(horizon.end)? } else { horizon };
    let time = jiff::Timestamp::from_microsecond(first.time_us).unwrap_or_default();
    Err(unavailable(format!(
        "that moment is before the mirror's kept history, which begins at offset {} ({time}); ask \
         for a later one",
        first.end
    )))
}

impl Reading<'_> {
    fn read(&self, request: &QueryMirrorRequest) -> Answer {
        let query = match &request.query {
            None => return Err(invalid("the request has no query")),
            Some(Query::ListTables(_)) => return Ok(self.list_tables()),
            Some(query) => query,
        };
        let entry = self.table(&request.table, &request.namespace)?;
        let Some(space) = entry.state.serving else {
            let (table, why) = (entry.shape.table.subject(), why_unavailable(&entry));
            return Err(unavailable(format!(
                "table {table} cannot be read as of offset {}: {why}",
                self.moment
            )));
        };
        let page = match query {
            Query::Get(get) => self.get(&entry.shape, space, get),
            Query::Find(find) => self.find(&entry.shape, space, find),
            Query::Scan(scan) => self.scan(&entry.shape, space, scan),
            Query::History(history) => self.history(&entry.shape, history),
            Query::ListTables(_) => Ok(QueryMirrorResponse::default()),
        };
        Ok(QueryMirrorResponse { schema: Some(entry.shape.table.schema().clone()), ..page? })
    }

    fn table(&self, name: &str, namespace: &str) -> Answer<Entry> {
        let catalog = self.engine.catalog.read();
        let mut found = catalog.named(name, self.moment);
        found.retain(|it| namespace.is_empty() || it.shape.table.name().namespace == namespace);
        match found[..] {
            [entry] => Ok(entry.clone()),
            [] => Err(QueryError::NotFound(format!(
                "the mirror has no table {:?} as of offset {}; give its name as the source had it \
                 then, without quotes",
                shorten(name, 300),
                self.moment
            ))),
            [first, second, ..] => Err(invalid(format!(
                "several tables are named {name:?}, such as {} and {}; give the whole name",
                first.shape.table.subject(),
                second.shape.table.subject()
            ))),
        }
    }

    fn list_tables(&self) -> QueryMirrorResponse {
        let catalog = self.engine.catalog.read();
        let mut page = QueryMirrorResponse::default();
        for name in catalog.names_from(&String::from_utf8_lossy(self.resumed_key())) {
            let mut entries = catalog.named(name, self.moment);
            entries.retain(|entry| entry.shape.table.subject() == name);
            if !entries.is_empty() && page.tables.len() >= self.max_items.min(PAGE_TABLES) {
                page.next_page_token = self.token(Token { key: name.into(), ..Token::default() });
                break;
            }
            page.tables.extend(entries.into_iter().map(|entry| MirrorTable {
                table: Some(entry.shape.table.name().clone()),
                unavailable: why_unavailable(entry).to_owned(),
            }));
        }
        page
    }

    fn resumed_key(&self) -> &[u8] {
        self.token.as_ref().map_or(&[], |token| &token.key)
    }

    fn token(&self, place: Token) -> Bytes {
        Token { epoch: self.view.epoch, moment: self.moment, ..place }.encode_to_vec().into()
    }
}

fn why_unavailable(entry: &Entry) -> &'static str {
    match (entry.state.serving, entry.state.filling) {
        (Some(_), _) => "",
        (None, Some(_)) => "its copy had not ended; ask for a moment after `forebay pipeline wait`",
        (None, None) => {
            "it needed a copy, and none was running; start one with `forebay pipeline recopy`"
        }
    }
}

fn invalid(message: impl Into<String>) -> QueryError {
    QueryError::Invalid(message.into())
}

fn unavailable(message: impl Into<String>) -> QueryError {
    QueryError::Unavailable(message.into())
}
