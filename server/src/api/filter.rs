//! Matching subjects against a filter's patterns.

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

/// The literal pieces between the stars.
struct Pattern(Vec<String>);

impl Pattern {
    fn new(pattern: &str) -> Self {
        let (mut pieces, mut piece) = (Vec::new(), String::new());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                '*' => pieces.push(std::mem::take(&mut piece)),
                '\\' => piece.push(characters.next().unwrap_or('\\')),
                literal => piece.push(literal),
            }
        }
        pieces.push(piece);
        Self(pieces)
    }

    /// Taking each middle piece at its first occurrence never spoils a match, so there is no
    /// backtracking.
    fn matches(&self, subject: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0 == [subject] };
        let between = subject.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        between
            .and_then(|rest| {
                middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
            })
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run_and_backslashes_escape() {
        for (pattern, matching, other) in [
            ("orders", "orders", "orders2"),
            ("shop.*", "shop.", "shop"),
            ("*.é", "a.b.é", "a.e"),
            ("a*a", "aa", "a"),
            ("*b*b*", "abcb", "abc"),
            (r"a\*", "a*", "ab"),
            (r"a\\*", r"a\b", "ab"),
            ("", "", "a"),
        ] {
            assert!(Pattern::new(pattern).matches(matching), "{pattern} on {matching}");
            assert!(!Pattern::new(pattern).matches(other), "{pattern} on {other}");
        }
    }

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
