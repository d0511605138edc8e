//! An endpoint as a connector gets it: with its password looked up, and its options to be taken.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::v1::endpoint::Password;
use crate::{Error, Result, v1};

/// It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Without the password.
    pub url: String,
    pub password: Option<String>,
    pub options: Options,
}

impl Endpoint {
    /// Leaves the password out, which is enough to check the URL and the options.
    pub(crate) fn without_password(endpoint: &v1::Endpoint) -> Self {
        let options = Options::new(endpoint.options.clone());
        Self { url: endpoint.url.clone(), password: None, options }
    }

    /// It is looked up at each start of a task, so a password may change without a new definition.
    pub(crate) async fn resolve(endpoint: &v1::Endpoint) -> Result<Self> {
        let password = match &endpoint.password {
            None => None,
            Some(Password::PasswordText(text)) => Some(text.clone()),
            Some(Password::PasswordEnv(name)) => Some(std::env::var(name).map_err(|_| {
                Error::stop(format!(
                    "the password's variable {name:?} is not set where the task runs; set it for \
                     `forebay serve` or `forebay worker`"
                ))
            })?),
            Some(Password::PasswordFile(path)) => Some(read_password(path).await?),
        };
        Ok(Self { password, ..Self::without_password(endpoint) })
    }
}

/// The file's first line that is not empty.
async fn read_password(path: &str) -> Result<String> {
    let fault = match read_secret_file(path).await {
        Ok(text) => match text.lines().find(|line| !line.is_empty()) {
            Some(line) => return Ok(line.to_owned()),
            None => "it is empty".to_owned(),
        },
        Err(fault) => fault,
    };
    Err(Error::stop(format!(
        "cannot use the password file {path:?} where the task runs: {fault}; put the password \
         there, alone on a line"
    )))
}

/// Its text without a byte order mark, or what is wrong.
pub(crate) async fn read_secret_file(path: &str) -> Result<String, String> {
    use tokio::io::AsyncReadExt;
    const MAX_BYTES: u64 = 64 * 1024;
    let mut text = String::new();
    let read = async {
        tokio::fs::File::open(path).await?.take(MAX_BYTES + 1).read_to_string(&mut text).await
    };
    match read.await {
        Ok(bytes) if bytes as u64 > MAX_BYTES => Err("it is longer than 64 KiB".to_owned()),
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A connector's own settings. It takes each that it knows, and then calls [`finish`](Self::finish).
#[derive(Clone, Debug, Default)]
pub struct Options {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Options {
    pub(crate) fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { given: given.into_iter().collect(), known: Vec::new() }
    }

    /// Adds one that was given in the URL.
    pub(crate) fn add(&mut self, key: &str, value: String) -> Result<()> {
        match self.given.insert(key.to_owned(), value) {
            Some(_) => Err(Error::stop(format!("the option {key:?} is given twice; give it once"))),
            None => Ok(()),
        }
    }

    pub fn take<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let parsed = self.given.remove(key).map(|text| parse(&text)).transpose();
        parsed.map_err(|error| Error::stop(format!("the option {key:?} is not valid: {error}")))
    }

    /// Takes one that has one of a few names. The first is its default.
    pub fn one_of<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let chosen = self.take(key, |given| {
            choices.iter().find(|(name, _)| *name == given).ok_or_else(|| {
                let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
                let (last, others) = names.split_last().unwrap_or((&"", &[]));
                format!("use {} or {last}", others.join(", "))
            })
        })?;
        Ok(chosen.unwrap_or(&choices[0]).1)
    }

    /// Refuses an option that nothing took.
    pub fn finish(self) -> Result<()> {
        let Some(key) = self.given.keys().next() else { return Ok(()) };
        Err(Error::stop(format!("there is no option {key:?}; use {}", self.known.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_password_file_may_be_saved_by_any_editor() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        for saved in ["a b ", "a b \n", "\u{feff}a b \r\n", "\r\na b \r\n\r\n"] {
            std::fs::write(path, saved).unwrap();
            assert_eq!(read_password(path).await.unwrap(), "a b ");
        }
        std::fs::write(path, "\n").unwrap();
        assert!(read_password(path).await.unwrap_err().to_string().contains("empty"));
    }

    #[test]
    fn a_choice_is_the_first_by_default_and_a_wrong_one_is_told_all() {
        let choose = |given: Option<&str>| {
            let mut options = Options::new(given.map(|name| ("mode".to_owned(), name.to_owned())));
            options.one_of("mode", &[("a", 1), ("b", 2), ("c", 3)])
        };
        assert_eq!((choose(None), choose(Some("c"))), (Ok(1), Ok(3)));
        let refusal = Error::stop("the option \"mode\" is not valid: use a, b or c");
        assert_eq!(choose(Some("d")), Err(refusal));
    }

    #[test]
    fn an_unknown_option_is_named_with_the_known_ones() {
        let given = [("slto".to_owned(), "x".to_owned())].into();
        let mut options = Options { given, known: Vec::new() };
        assert_eq!(options.take("slot", str::parse::<String>), Ok(None));
        assert_eq!(options.finish(), Err(Error::stop("there is no option \"slto\"; use slot")));
    }
}
