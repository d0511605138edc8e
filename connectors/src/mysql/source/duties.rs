//! What a run does between two transactions of the binlog: it takes copy requests, writes and hands
//! out reads, commits heartbeats, answers catch-ups and reports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::copy::{Offer, Seen};
use super::log::{Role, XaId};
use super::position::Place;
use super::scout::Board;
use super::surveys::Surveys;
use super::tables::Tables;
use super::transaction::Books;
use crate::Result;
use crate::source::problems::Warnings;
use crate::source::{CatchUp, copy_requests};
use crate::v1::{CopyRequest, Problem};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBLEMS: usize = 100;
/// More than can be between the binlog and the engine at once.
const MAX_XA_COMMITS: usize = 256;

pub(super) struct Duties {
    board: Arc<Board>,
    has_copies: watch::Sender<bool>,
    last_copy_request: u64,
    /// The request to restart capture that this run began with.
    pub restart: Option<u64>,
    /// The binlog's end when the run began. Earlier runs may have captured all before it.
    pub floor: Place,
    pub offers: Vec<Offer>,
    xa_commits: VecDeque<XaId>,
    catch_ups: Vec<(Goal, CatchUp)>,
    /// The catalog's, which take long to list. `None` once they may have changed.
    pub table_problems: Option<Vec<Problem>>,
    warnings: Warnings,
}

/// What a catch-up waits for, in this order.
enum Goal {
    /// The scout's answer to this request.
    End(u64),
    Place(Place),
    /// The settling of the doubts from before this one.
    Survey(u64),
    /// The copies that were needed by then.
    Copies(u64),
}

impl Duties {
    pub fn new(board: Arc<Board>, has_copies: watch::Sender<bool>, last_copy_request: u64) -> Self {
        Self {
            board,
            has_copies,
            last_copy_request,
            restart: None,
            floor: Place::default(),
            offers: Vec::new(),
            xa_commits: VecDeque::new(),
            catch_ups: Vec::new(),
            table_problems: None,
            warnings: Warnings::default(),
        }
    }

    /// Call it once the run's first commit is made.
    pub async fn started(&mut self, books: &mut Books) -> Result<()> {
        books.output.writer.flush().await?;
        books.reporter.took_copy_request(self.last_copy_request);
        self.report(books);
        books.reporter.running();
        Ok(())
    }

    pub fn add_catch_up(&mut self, request: CatchUp, tables: &mut Tables) {
        tables.copies.retry_now();
        let notes = &mut *self.board.notes.lock();
        notes.ends_asked += 1;
        self.catch_ups.push((Goal::End(notes.ends_asked), request));
        self.board.wake.notify_one();
    }

    pub fn found_end(&mut self, asked: u64, end: &Place) {
        for (goal, _) in &mut self.catch_ups {
            if matches!(goal, Goal::End(request) if *request <= asked) {
                *goal = Goal::Place(end.clone());
            }
        }
    }

    pub fn note(&mut self, role: &Role) {
        match role {
            Role::CommitsPrepared(id) => {
                self.xa_commits.truncate(MAX_XA_COMMITS);
                self.xa_commits.push_front(id.clone());
            }
            Role::Prepares(id) => self.xa_commits.retain(|it| it != id),
            _ => {}
        }
    }

    /// Whether there is something to do now that the stream is at `place`.
    pub fn is_due(&self, place: &Place, tables: &Tables) -> bool {
        tables.copies.is_due(place)
            || self.catch_ups.iter().any(|it| matches!(&it.0, Goal::Place(end) if end <= place))
    }

    pub async fn attend(
        &mut self,
        requests: &[CopyRequest],
        surveys: &Surveys,
        books: &mut Books,
    ) -> Result<()> {
        let last_before = self.last_copy_request;
        for request in requests.iter().filter(|request| request.id > last_before) {
            self.take(request, &mut books.tables)?;
        }
        let Books { tables: Tables { copies, outbox, .. }, output, .. } = books;
        let place = output.position.place.clone();
        while let Some(read) = copies.advance(&place, outbox) {
            // A row of a table with no key must be there before it is retracted.
            if output.has_deferred(read, outbox) {
                output.write(outbox, None).await?;
            }
            copies.end(read, outbox);
            output.write(outbox, Some(read)).await?;
        }
        let tables = &mut books.tables;
        if surveys.has_settled(0, tables) {
            tables.copies.complete(&mut tables.outbox);
        }
        self.catch_ups.retain(|(_, request)| !request.is_abandoned());
        for (goal, _) in &mut self.catch_ups {
            if matches!(goal, Goal::Place(end) if *end <= place) {
                *goal = Goal::Survey(surveys.next());
            }
            if matches!(goal, Goal::Survey(survey) if surveys.has_settled(*survey, tables)) {
                *goal = Goal::Copies(tables.copies.now());
            }
        }
        self.hand_out(books);

        let Books { tables: Tables { copies, outbox, .. }, output, prepared, .. } = books;
        output.write(outbox, None).await?;
        output.keep_deferred(|read| copies.is_open(read));
        output.beat(HEARTBEAT_INTERVAL).await?;
        if prepared.can_tidy() {
            output.beat(Duration::ZERO).await?;
            prepared.tidy(&output.writer).await?;
        }
        if self.last_copy_request > last_before {
            output.beat(Duration::ZERO).await?;
            output.writer.flush().await?;
            self.report(books);
            books.reporter.took_copy_request(self.last_copy_request);
        }
        self.post(books);
        self.answer(books).await
    }

    pub fn report(&mut self, books: &Books) {
        books.reporter.copy(books.tables.copies.progress());
        let problems = self.problems(&books.tables, |_| true);
        self.warnings.show(&problems, &books.reporter);
    }

    async fn answer(&mut self, books: &mut Books) -> Result<()> {
        let copies = &books.tables.copies;
        let is_met =
            |(goal, _): &mut (Goal, _)| matches!(goal, Goal::Copies(then) if copies.has_met(*then));
        let due: Vec<_> = self.catch_ups.extract_if(.., is_met).collect();
        for (_, request) in due {
            self.report(books);
            books.output.beat(Duration::ZERO).await?;
            books.output.writer.flush().await?;
            self.post(books);
            books.reporter.position(books.output.position.to_string(), Duration::ZERO, 0);
            request.answer(self.problems(&books.tables, |problem| !problem.is_warning));
        }
        Ok(())
    }

    /// Tells the scout what it needs.
    fn post(&self, books: &mut Books) {
        let (notes, copies) = (&mut *self.board.notes.lock(), &mut books.tables.copies);
        if books.output.is_committed() {
            notes.committed(books.output.commits, &books.output.position);
        }
        notes.read_whole = copies.read_whole();
        notes.wants_sizes |= std::mem::take(&mut copies.wants_sizes);
    }

    fn take(&mut self, request: &CopyRequest, tables: &mut Tables) -> Result<()> {
        let Tables { catalog, copies, outbox, .. } = tables;
        copy_requests::take(
            request,
            self.restart,
            !copies.is_empty(),
            outbox,
            |wanted, outbox| {
                let mut has_begun = false;
                for table in catalog.tables().filter(|table| wanted.has_table(table.name())) {
                    copies.begin(table, &request.sinks, outbox);
                    has_begun = true;
                }
                has_begun
            },
        )?;
        self.last_copy_request = request.id;
        // One who waits is owed these copies too.
        for (goal, _) in &mut self.catch_ups {
            if let Goal::Copies(then) = goal {
                *then = copies.now();
            }
        }
        Ok(())
    }

    fn hand_out(&mut self, books: &mut Books) {
        let has_copies = !books.tables.copies.is_empty();
        self.has_copies.send_if_modified(|had| std::mem::replace(had, has_copies) != has_copies);
        if !has_copies {
            return self.offers.clear();
        }
        let awaited =
            |(goal, _): &(Goal, _)| if let Goal::Copies(then) = goal { Some(*then) } else { None };
        let (hurried, held) =
            (self.catch_ups.iter().filter_map(awaited).max(), books.tables.held());
        let (Tables { copies, outbox, .. }, position) = (&mut books.tables, &books.output.position);
        while let Some(offer) = self.offers.last()
            && let Some(mut job) = copies.next_job(offer, (hurried, &held), outbox)
        {
            job.seen = Seen {
                gtids: position.gtids.clone(),
                place: (&position.place).max(&self.floor).clone(),
                xa_commits: self.xa_commits.iter().cloned().collect(),
            };
            // A worker lets go of its offer only when the whole run ends.
            _ = self.offers.pop().map(|offer| offer.job.send(job).is_ok());
        }
    }

    fn problems(&mut self, tables: &Tables, is_wanted: impl Fn(&Problem) -> bool) -> Vec<Problem> {
        let of_tables = self.table_problems.get_or_insert_with(|| tables.catalog.problems());
        let of_copies = tables.copies.failures();
        of_copies.chain(of_tables.iter().cloned()).filter(is_wanted).take(MAX_PROBLEMS).collect()
    }
}
