//! The scenarios in testkit/cases.
//!
//! A superuser's pipeline learns of schema changes from an event trigger, and an owner's must work
//! them out. When capture is paused, the catalog has moved on by the time that the log is read.

use forebay_testkit::{Case, Cluster, Difference, Pipeline, Postgres, differences};
use futures::{StreamExt, stream};

use crate::support::FOREBAY;

const CASES_AT_ONCE: usize = 4;

/// When a case's second half runs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Timing {
    Live,
    WhilePaused,
    /// So the copy brings everything.
    BeforeCreation,
}

/// Who runs the cases and the pipeline.
#[derive(Clone, Copy, Debug, PartialEq)]
enum User {
    Superuser,
    /// Owns the databases and may replicate, and no more.
    Owner,
}

struct Stage {
    server: Postgres,
    cluster: Cluster,
    user: &'static str,
    timing: Timing,
}

/// A pipeline, with a source and a target of its own.
struct Play<'a> {
    stage: &'a Stage,
    pipeline: Pipeline<'a>,
    source: String,
    target: String,
}

impl Stage {
    async fn start(user: User, timing: Timing) -> Self {
        let cluster = Cluster::start(FOREBAY, 1).await;
        let server = Postgres::new().await;
        server.psql("postgres", "CREATE ROLE owner LOGIN REPLICATION").await;
        let user = match user {
            User::Superuser => "postgres",
            User::Owner => "owner",
        };
        Self { server, cluster, user, timing }
    }

    /// The databases have defaults under which values do not survive as text.
    async fn play<'a>(&'a self, name: &'a str) -> Play<'a> {
        let (source, target) = (format!("{name}-source"), format!("{name}-target"));
        let settings = [
            (
                &source,
                [
                    "DateStyle = 'SQL, DMY'",
                    "extra_float_digits = -5",
                    "IntervalStyle = sql_standard",
                ],
            ),
            (&target, ["DateStyle = 'SQL, MDY'", "array_nulls = off", "xmloption = document"]),
        ];
        for (database, settings) in settings {
            let mut script = format!("CREATE DATABASE \"{database}\" OWNER {};", self.user);
            for setting in settings.iter().chain(&["TimeZone = 'Pacific/Chatham'"]) {
                script += &format!("ALTER DATABASE \"{database}\" SET {setting};");
            }
            self.server.psql("postgres", &script).await;
        }
        Play { stage: self, pipeline: self.cluster.pipeline(name), source, target }
    }
}

impl Play<'_> {
    /// Runs the cases, and returns what the pipeline says if it fails to catch up. Every statement
    /// of theirs must succeed either way.
    async fn run(&self, cases: &[Case]) -> Result<(), String> {
        let Stage { server, user, timing, .. } = self.stage;
        self.run_halves(cases, |case| &case.before).await;
        if *timing == Timing::BeforeCreation {
            self.run_halves(cases, |case| &case.after).await;
        }
        let (from, to) = (server.url_as(user, &self.source), server.url_as(user, &self.target));
        let created = self.pipeline.create(&from, &to, &[]).run().await;
        // A copy that came late would hide what capture gets wrong.
        let copied = if created.status.success() {
            self.pipeline.try_wait().await
        } else {
            Err(created.stderr)
        };
        let pauses = *timing == Timing::WhilePaused && copied.is_ok();
        if pauses {
            self.pipeline.command("pause", &[]).succeeds().await;
        }
        if *timing != Timing::BeforeCreation {
            self.run_halves(cases, |case| &case.after).await;
        }
        if pauses {
            self.pipeline.command("resume", &[]).succeeds().await;
        }
        copied?;
        self.pipeline.try_wait().await
    }

    async fn run_halves(&self, cases: &[Case], half: fn(&Case) -> &str) {
        for case in cases {
            let script = format!("SET ROLE {};\n{}", self.stage.user, half(case));
            let output = self.stage.server.psql_command(&self.source).stdin(script).run().await;
            assert!(output.status.success(), "a statement of {} failed: {output}", case.name);
        }
    }

    async fn differences(&self) -> Vec<Difference> {
        let server = &self.stage.server;
        differences(&server.url(&self.source), &server.url(&self.target)).await.unwrap()
    }

    /// The names of the source's tables, without their schema.
    async fn tables(&self) -> Vec<String> {
        let query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
        self.stage.server.psql(&self.source, query).await.lines().map(Into::into).collect()
    }
}

fn chosen(mut cases: Vec<Case>, user: User) -> Vec<Case> {
    let needs_trigger = |case: &Case| case.before.contains("\n-- needs an event trigger");
    cases.retain(|case| case.is_chosen() && (user == User::Superuser || !needs_trigger(case)));
    assert!(!cases.is_empty(), "FOREBAY_CASE chooses no case");
    cases
}

async fn assert_exact(user: User, timing: Timing) {
    let cases = chosen(Case::exact(), user);
    let stage = Stage::start(user, timing).await;
    let play = stage.play("cases").await;
    if let Err(complaint) = play.run(&cases).await {
        panic!("the pipeline failed: {complaint}");
    }
    let found: Vec<_> = play.differences().await.iter().map(ToString::to_string).collect();
    assert!(found.is_empty(), "the mirror differs:\n{}", found.join("\n"));

    // A second copy would also mend whatever capture had got wrong.
    if user == User::Superuser {
        let allowed: Vec<_> = cases.iter().flat_map(Case::may_be_copied_again).collect();
        let mut copied = play.pipeline.tables_copied_late().await;
        copied.retain(|table| !allowed.contains(&table.as_str()));
        assert!(copied.is_empty(), "the log was not enough for {copied:?}");
    }
}

async fn assert_never_silent(user: User, timing: Timing) {
    let cases = chosen(Case::never_silent(), user);
    let stage = Stage::start(user, timing).await;
    let outcomes = stream::iter(&cases).map(async |case| {
        let outcome = judge_alone(&stage, case).await;
        println!("{}: {outcome:?}", case.name);
        outcome.err().map(|fault| format!("{}: {fault}", case.name))
    });
    let faults: Vec<_> = outcomes.buffer_unordered(CASES_AT_ONCE).collect().await;
    let faults: Vec<_> = faults.into_iter().flatten().collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Gives how the case was dealt with, or why that will not do.
async fn judge_alone(stage: &Stage, case: &Case) -> Result<String, String> {
    let play = stage.play(&case.name).await;
    let outcome = match play.run(std::slice::from_ref(case)).await {
        Ok(()) => Ok(play.differences().await),
        Err(complaint) => Err(complaint),
    };
    play.pipeline.judge(outcome, &play.tables().await).await
}

macro_rules! tests {
    ($($name:ident: $check:ident($user:ident, $timing:ident),)*) => {$(
        #[tokio::test]
        async fn $name() {
            $check(User::$user, Timing::$timing).await;
        }
    )*};
}

tests! {
    exact_when_live: assert_exact(Superuser, Live),
    exact_after_a_pause: assert_exact(Superuser, WhilePaused),
    exact_when_copied: assert_exact(Superuser, BeforeCreation),
    exact_when_live_without_an_event_trigger: assert_exact(Owner, Live),
    exact_after_a_pause_without_an_event_trigger: assert_exact(Owner, WhilePaused),
    never_silent_when_live: assert_never_silent(Superuser, Live),
    never_silent_after_a_pause: assert_never_silent(Superuser, WhilePaused),
    never_silent_when_live_without_an_event_trigger: assert_never_silent(Owner, Live),
    never_silent_after_a_pause_without_an_event_trigger: assert_never_silent(Owner, WhilePaused),
}
