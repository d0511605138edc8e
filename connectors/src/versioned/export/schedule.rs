//! Exports as of each multiple of an interval, counted from the Unix epoch.
//!
//! The snapshots themselves are its only state, so a holder goes on from the newest, and two holders
//! at once do no harm. Moments that passed while nothing ran are made up from the mirror's history.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::manifest::Manifest;
use super::place::Place;
use super::{Export, Queryable, Types, names};
use crate::clock::now_us;
use crate::location::Location;
use crate::runtime::Reporter;
use crate::v1::AsOf;
use crate::v1::as_of::Moment;
use crate::{Error, ErrorKind, Options, Result, unescaped};

const TOPIC: &str = "export";
/// Older moments than so many are not made up.
const MAX_BACKLOG: i64 = 24;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Also the longest sleep, as the clock may be set meanwhile.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    every_us: i64,
    to: Location,
    tables: Vec<String>,
    types: Types,
    /// How many snapshots, or `None` for all.
    keep: Option<usize>,
}

impl Schedule {
    pub fn from_options(options: &mut Options) -> Result<Option<Self>> {
        let every_us = options.take("export_every", parse_interval)?;
        let to = options.take("export_to", |text| match Location::parse(text)? {
            Location::Directory(path) if path.is_relative() => {
                Err(Error::stop("give a path from the root, or s3://BUCKET/PREFIX"))
            }
            location => Ok(location),
        })?;
        let tables = options.take("export_tables", parse_patterns)?;
        let types = options.take("export_types", str::parse)?;
        let keep = options.take("export_keep", |text| {
            text.parse().ok().filter(|count| *count > 0).ok_or("give a number of snapshots, from 1")
        })?;
        match (every_us, to) {
            (Some(every_us), Some(to)) => {
                let (tables, types) = (tables.unwrap_or_default(), types.unwrap_or_default());
                Ok(Some(Self { every_us, to, tables, types, keep }))
            }
            (None, None) if tables.is_none() && types.is_none() && keep.is_none() => Ok(None),
            _ => Err(Error::stop("a scheduled export needs both export_every and export_to")),
        }
    }

    /// A failure is a warning, which lasts until an export succeeds.
    pub async fn keep(
        &self,
        mirror: &dyn Queryable,
        pipeline: &str,
        sink: &str,
        reporter: &Reporter,
    ) -> Infallible {
        let export = Export {
            pipeline: pipeline.to_owned(),
            sink: sink.to_owned(),
            as_of: None,
            tables: self.tables.clone(),
            types: self.types,
        };
        let mut run = Run::new(self, mirror, reporter, export);
        let mut retry = FIRST_RETRY;
        loop {
            match run.step().await {
                Ok(()) => retry = FIRST_RETRY,
                Err(error) => {
                    run.warn(format!("the scheduled export failed, and will try again: {error}"));
                    sleep(retry).await;
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    }

    /// The last moment at or before a time.
    fn moment_at(&self, time_us: i64) -> i64 {
        time_us - time_us.rem_euclid(self.every_us)
    }
}

/// As in `--tables`, a comma that is part of a name has a backslash.
fn parse_patterns(text: &str) -> Result<Vec<String>, &'static str> {
    let patterns: Vec<_> = text.split(unescaped(',')).map(|it| it.trim().to_owned()).collect();
    let is_whole = patterns.iter().all(|it| !it.is_empty());
    is_whole.then_some(patterns).ok_or("give patterns such as orders,billing.*")
}

fn parse_interval(text: &str) -> Result<i64, &'static str> {
    let fits = |it: &Duration| it.subsec_nanos() == 0 && !it.is_zero() && *it <= LONGEST_INTERVAL;
    let interval = humantime::parse_duration(text).ok().filter(fits);
    interval.map(|it| it.as_micros() as i64).ok_or("give whole seconds up to a year, such as 1h")
}

struct Run<'a> {
    schedule: &'a Schedule,
    mirror: &'a dyn Queryable,
    reporter: &'a Reporter,
    export: Export,
    /// The moment to export next, once the place has been looked at.
    next_us: Option<i64>,
    /// For a place with no snapshot: the moment before the start, which the mirror need not have.
    first_us: Option<i64>,
    /// The mirror lacked that moment, so nothing has shown yet that each pattern has a table.
    doubts_patterns: bool,
}

impl<'a> Run<'a> {
    fn new(
        schedule: &'a Schedule,
        mirror: &'a dyn Queryable,
        reporter: &'a Reporter,
        export: Export,
    ) -> Self {
        let (next_us, first_us) = (None, None);
        Self { schedule, mirror, reporter, export, next_us, first_us, doubts_patterns: false }
    }

    /// Waits a while for the next moment, or deals with it.
    async fn step(&mut self) -> Result<()> {
        if self.doubts_patterns {
            self.check_patterns().await;
        }
        let (schedule, now_us) = (self.schedule, now_us());
        if let Some(left_us) = self.next_us.map(|next_us| next_us - now_us).filter(|it| *it > 0) {
            sleep(Duration::from_micros(left_us.unsigned_abs()).min(LONGEST_RETRY)).await;
            return Ok(());
        }
        let (place, due_us) = (Place::open(&schedule.to).await?, schedule.moment_at(now_us));
        let Some(next_us) = self.next_us else {
            let newest_us = self.newest(&place, due_us).await?;
            self.first_us = newest_us.is_none().then_some(due_us);
            self.next_us =
                Some(newest_us.map_or(due_us, |it| schedule.moment_at(it) + schedule.every_us));
            self.reporter.warn(TOPIC, None);
            return Ok(());
        };
        let backlog = schedule.keep.map_or(MAX_BACKLOG, |it| it.min(MAX_BACKLOG as usize) as i64);
        let moment_us = next_us.max(due_us - (backlog - 1) * schedule.every_us);
        let name = names::time(moment_us);
        self.export.as_of = Some(AsOf { moment: Some(Moment::TimeUs(moment_us)) });
        let written = self.export.write(self.mirror, &place, true, &|_| {}).await;
        let is_excused =
            written.is_err() && self.first_us == Some(moment_us) && self.lacks_moment().await;
        self.doubts_patterns = is_excused && !schedule.tables.is_empty();
        match written {
            Ok(snapshot) => {
                tracing::info!("exported {} rows to {}", snapshot.rows, snapshot.path);
                match self.prune(&place, moment_us).await {
                    Ok(()) => self.reporter.warn(TOPIC, None),
                    Err(error) => self.warn(format!("an old snapshot is kept: {error}")),
                }
            }
            Err(error) if error.kind == ErrorKind::Transient => return Err(error.context(name)),
            Err(_) if is_excused => self.reporter.warn(TOPIC, None),
            // Until the next is due it is tried again, in case the cause passes.
            Err(error) if moment_us == due_us => return Err(error.context(name)),
            Err(error) => self.warn(format!("the scheduled export passed over {name}: {error}")),
        }
        if moment_us > next_us {
            let first = names::time(next_us);
            self.warn(format!(
                "the scheduled export fell behind, and left out {first} up to {name}"
            ));
        }
        self.next_us = Some(moment_us + schedule.every_us);
        Ok(())
    }

    /// Whether the mirror does not have all of the tables as of the export's moment.
    async fn lacks_moment(&self) -> bool {
        let planned = self.export.plan(self.mirror, true).await;
        planned.is_err_and(|error| error.kind != ErrorKind::Transient)
    }

    /// Tries them on the present tables, so that a misspelt one shows before the next moment is due.
    async fn check_patterns(&mut self) {
        let present = Export { as_of: None, ..self.export.clone() };
        // A new mirror has nothing to tell yet, and is asked again.
        let listed = present.list(self.mirror).await.ok();
        let Some((tables, _)) = listed.filter(|(tables, _)| !tables.is_empty()) else { return };
        if let Some(pattern) = present.unmatched(&tables) {
            self.warn(format!(
                "the scheduled export will fail while no table matches {pattern:?}; check export_tables"
            ));
        } else {
            self.doubts_patterns = false;
            self.reporter.warn(TOPIC, None);
        }
    }

    /// The last moment, up to `last_us`, that this schedule has a snapshot of.
    async fn newest(&self, place: &Place, last_us: i64) -> Result<Option<i64>> {
        for (time_us, folder) in newest_first(place, last_us).await? {
            if self.own(place, &folder).await?.is_some() {
                return Ok(Some(time_us));
            }
        }
        Ok(None)
    }

    /// Removes its snapshots up to `last_us`, but for those to keep. One that fails holds up no other.
    async fn prune(&self, place: &Place, last_us: i64) -> Result<()> {
        let Some(keep) = self.schedule.keep else { return Ok(()) };
        let (mut count, mut outcome) = (0, Ok(()));
        for (_, folder) in newest_first(place, last_us).await? {
            let removed = match self.own(place, &folder).await {
                Ok(Some(manifest)) if count == keep => place.remove(&folder, &manifest).await,
                found => found.map(|own| count += usize::from(own.is_some())),
            };
            outcome = outcome.and(removed);
        }
        outcome
    }

    /// The manifest, if this schedule wrote the snapshot, and under that name.
    async fn own(&self, place: &Place, folder: &str) -> Result<Option<Manifest>> {
        let manifest = match place.manifest(folder).await {
            Err(error) if error.kind != ErrorKind::Transient => None,
            read => read?,
        };
        Ok(manifest.filter(|Manifest { head, .. }| {
            head.pipeline == self.export.pipeline
                && head.scheduled_by.as_ref() == Some(&self.export.sink)
                && names::snapshot_folder(&head.snapshot) == folder
        }))
    }

    fn warn(&self, warning: String) {
        tracing::warn!("{warning}");
        self.reporter.warn(TOPIC, Some(warning));
    }
}

/// The folders that are named by a whole second up to `last_us`, with that time.
async fn newest_first(place: &Place, last_us: i64) -> Result<Vec<(i64, String)>> {
    let folders = place.folders().await?.into_iter();
    let dated = folders.filter_map(|it| Some((names::time_of_folder(&it)?, it)));
    let mut dated: Vec<_> = dated.filter(|(time_us, _)| *time_us <= last_us).collect();
    dated.sort_unstable_by(|a, b| b.cmp(a));
    Ok(dated)
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::*;
    use crate::v1::query_mirror_request::Query;
    use crate::v1::{MirrorTable, QueryMirrorRequest, QueryMirrorResponse, TableName};

    /// Lists the table `orders`, and fails to read it.
    struct Unreadable {
        has_history: bool,
    }

    #[async_trait]
    impl Queryable for Unreadable {
        async fn query(&self, request: QueryMirrorRequest) -> Result<QueryMirrorResponse> {
            if request.as_of.is_some() && !self.has_history {
                return Err(Error::stop("too early"));
            }
            let Some(Query::ListTables(_)) = request.query else {
                return Err(Error::stop("unreadable"));
            };
            let table = Some(TableName { namespace: "shop".into(), name: "orders".into() });
            let tables = vec![MirrorTable { table, ..Default::default() }];
            Ok(QueryMirrorResponse { tables, ..Default::default() })
        }
    }

    #[tokio::test]
    async fn the_first_moment_fails_in_silence_only_if_the_mirror_lacks_it() {
        for (has_history, pattern, expected) in [
            (false, "orders", None),
            (true, "orders", Some("unreadable")),
            (false, "ordrs", Some(r#"no table matches "ordrs""#)),
            (true, "ordrs", Some(r#"no table matches "ordrs""#)),
        ] {
            let (lake, tables) = (tempfile::tempdir().unwrap(), vec![pattern.to_owned()]);
            let export = Export { tables: tables.clone(), ..Export::default() };
            let schedule = Schedule {
                every_us: LONGEST_INTERVAL.as_micros() as i64,
                to: Location::Directory(lake.path().into()),
                tables,
                types: Types::default(),
                keep: None,
            };
            let (mirror, reporter) = (Unreadable { has_history }, Reporter::default());
            let mut run = Run::new(&schedule, &mirror, &reporter, export);
            run.step().await.unwrap();
            let failure = run.step().await.err().map(|error| error.to_string());
            // The next step goes as far as its sleep.
            assert!(failure.is_some() || futures::FutureExt::now_or_never(run.step()).is_none());
            match (failure.or(reporter.warning(TOPIC)), expected) {
                (Some(shown), Some(expected)) => assert!(shown.contains(expected), "{shown}"),
                (shown, expected) => assert_eq!(shown.as_deref(), expected, "{pattern}"),
            }
        }
    }

    #[test]
    fn tables_are_split_at_commas_that_have_no_backslash() {
        assert_eq!(
            parse_patterns(r"a, b.*,c\,d,e\\,f").unwrap(),
            ["a", "b.*", r"c\,d", r"e\\", "f"]
        );
        assert!(parse_patterns("a,").is_err());
    }
}
