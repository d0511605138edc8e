//! A pipeline `p` with a webhook `hook`, whose changes need no database.

use forebay_testkit::{Cli, Cluster, eventually};
use serde_json::{Value as Json, json};

pub struct Hook(pub Cluster);

impl Hook {
    pub async fn start(nodes: usize) -> Self {
        Self(Cluster::start(env!("CARGO_BIN_EXE_forebay"), nodes).await)
    }

    pub fn create(&self, url: &str, options: &[&str]) -> Cli {
        self.create_from(&["--from", "debezium://events", "--key", "*=id"], url, options)
    }

    pub fn create_from(&self, source: &[&str], url: &str, options: &[&str]) -> Cli {
        let to = format!("hook={url}");
        let options = options.iter().flat_map(|option| ["--to-option", option]);
        let create = ["pipeline", "create", "p", "--to", &to];
        self.0.cli(create.into_iter().chain(source.iter().copied()).chain(options))
    }

    /// One transaction, with an operation of Debezium's for each row.
    pub async fn commit(&self, op: &str, ids: impl IntoIterator<Item = u64>) {
        let source = json!({ "schema": "public", "table": "t" });
        let event =
            |id| format!("{}\n", json!({ "op": op, "after": { "id": id }, "source": source }));
        let events: String = ids.into_iter().map(event).collect();
        self.0.cli(["append", "events", "--atomic"]).stdin(events).succeeds().await;
    }

    pub fn wait(&self) -> Cli {
        self.0.cli(["pipeline", "wait", "p"])
    }

    pub fn sink(&self, command: &str) -> Cli {
        self.0.cli(["sink", command, "p", "hook"])
    }

    /// The sink's status, once its field has this value.
    pub async fn status_with(&self, field: &str, value: impl Into<Json>) -> Json {
        let value = value.into();
        eventually(&format!("the sink's {field} to be {value}"), async || {
            let status = self.0.cli(["pipeline", "status", "p", "--json"]).run().await;
            let status: Json = serde_json::from_str(status.text()).ok()?;
            Some(status["tasks"][1].clone()).filter(|sink| sink[field] == value)
        })
        .await
    }
}
