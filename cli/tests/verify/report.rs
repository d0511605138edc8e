//! What `verify` says, and checks of it.

use serde_json::Value;

/// One sink's part of `verify --json`.
pub struct Report(pub Value);

impl Report {
    /// Each difference is like `changed accounts (id=7) balance`, in sorted order.
    #[track_caller]
    fn assert_lists(&self, differences: &[&str], repaired: bool) {
        let line = |it: &Value| {
            assert_eq!(it["repaired"], repaired, "{:#}", self.0);
            let text = |field: &str| it[field].as_str().unwrap();
            let mut words =
                vec![text("kind"), text("table").split_once('.').unwrap().1, text("key")];
            words.extend(it["columns"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
            words.join(" ")
        };
        let mut listed: Vec<_> =
            self.0["differences"].as_array().unwrap().iter().map(line).collect();
        listed.sort();
        assert_eq!(listed, differences, "{:#}", self.0);
    }

    #[track_caller]
    pub fn assert_equal(&self) -> &Self {
        self.assert_repaired(&[])
    }

    #[track_caller]
    pub fn assert_differs(&self, differences: &[&str]) -> &Self {
        self.assert_lists(differences, false);
        assert_eq!(self.0["matches"], false, "{:#}", self.0);
        self
    }

    #[track_caller]
    pub fn assert_repaired(&self, differences: &[&str]) -> &Self {
        self.assert_lists(differences, true);
        assert_eq!(self.0["matches"], true, "{:#}", self.0);
        self
    }

    /// `list` is `problems` or `warnings`.
    #[track_caller]
    pub fn assert_says(&self, list: &str, phrase: &str) -> &Self {
        let mut messages = self.0[list].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        assert!(messages.any(|it| it.contains(phrase)), "{phrase:?} is not in {:#}", self.0);
        self
    }

    #[track_caller]
    pub fn assert_no_problem(&self) -> &Self {
        assert_eq!(self.0["problems"], Value::Array(Vec::new()), "{:#}", self.0);
        self
    }
}
