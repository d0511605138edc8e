//! Matching subjects against a filter's patterns.

use forebay_proto::Pattern;

use crate::pb::Filter;

#[derive(Default)]
pub(super) struct Matcher {
    source: Filter,
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

impl Matcher {
    /// Takes up `filter`, which costs little if it is the present one.
    pub fn set(&mut self, filter: Option<&Filter>) {
        let none = Filter::default();
        let filter = filter.unwrap_or(&none);
        if self.source != *filter {
            let compile = |patterns: &[String]| {
                patterns.iter().map(|pattern| Pattern::new(pattern)).collect()
            };
            *self = Self {
                source: filter.clone(),
                include: compile(&filter.include),
                exclude: compile(&filter.exclude),
            };
        }
    }

    pub fn pattern_count(&self) -> usize {
        self.include.len() + self.exclude.len()
    }

    pub fn passes(&self, subject: &str) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(subject));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusion_wins() {
        let mut matcher = Matcher::default();
        assert!(matcher.passes("anything"));
        matcher
            .set(Some(&Filter { include: vec!["shop.*".into()], exclude: vec!["*.log".into()] }));
        assert_eq!(
            ["shop.a", "shop.log", "other"].map(|subject| matcher.passes(subject)),
            [true, false, false]
        );
    }
}
