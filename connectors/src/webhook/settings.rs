//! A webhook's URL, secret and options. No error quotes the URL, whose query may be a secret.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::Url;

use super::queue::Limits;
use crate::format::Format;
use crate::signature::Secret;
use crate::tls::{SslMode, Tls};
use crate::{Endpoint, Error, Result};

const MAX_BATCH_EVENTS: usize = 100_000;
const MAX_BATCH_BYTES: ByteSize = ByteSize::mib(64);
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);

/// It has no `Debug`, so that the URL cannot reach a log.
#[derive(Clone)]
pub(super) struct Settings {
    pub url: Url,
    pub secret: Option<Secret>,
    pub tls: Tls,
    pub headers_env: Option<String>,
    pub headers_file: Option<String>,
    pub format: Format,
    /// The body is one JSON array, and not lines.
    pub is_array: bool,
    pub limits: Limits,
    pub timeout: Duration,
    pub max_retry_wait: Duration,
    /// A batch that is refused for its content is parked without asking.
    pub parks: bool,
}

impl Settings {
    pub fn parse(Endpoint { url, password, mut options }: Endpoint) -> Result<Self> {
        let url = parse_url(&url)?;
        let secret = password.map(|password| password.parse()).transpose();
        let secret = secret
            .map_err(|error| Error::stop(format!("the password signs the requests: {error}")))?;
        let tls = Tls {
            mode: if url.scheme() == "https" { SslMode::VerifyFull } else { SslMode::Disable },
            root_certificates: options.take("sslrootcert", full_path)?.map(PathBuf::from),
            certificate: options.take("sslcert", full_path)?.map(PathBuf::from),
            key: options.take("sslkey", full_path)?.map(PathBuf::from),
        };
        if tls.certificate.is_some() != tls.key.is_some() {
            return Err(Error::stop("only one of sslcert and sslkey is set; give both"));
        }
        if tls.mode == SslMode::Disable && (tls.root_certificates.is_some() || tls.key.is_some()) {
            return Err(Error::stop("certificates are set, but the URL is not https://"));
        }
        let settings = Self {
            url,
            secret,
            tls,
            headers_env: options.take("headers_env", variable)?,
            headers_file: options.take("headers_file", full_path)?,
            format: Format::from_options(&mut options)?,
            is_array: options.one_of("body", &[("lines", false), ("array", true)])?,
            limits: Limits {
                lines: options.take("batch_events", events)?.unwrap_or(500),
                bytes: options.take("batch_bytes", bytes)?.unwrap_or(1024 * 1024),
            },
            timeout: options.take("timeout", time)?.unwrap_or(Duration::from_secs(30)),
            max_retry_wait: options
                .take("max_retry_wait", time)?
                .unwrap_or(Duration::from_secs(600)),
            parks: options.one_of("on_refusal", &[("stop", false), ("park", true)])?,
        };
        options.finish().map(|()| settings)
    }
}

fn parse_url(text: &str) -> Result<Url> {
    const FORM: &str = "write it like https://example.com/changes";
    let has_host = text.split_once("://").is_some_and(|(_, rest)| !rest.starts_with('/'));
    let fault = match Url::parse(text) {
        Err(error) => format!("is not valid ({error}); {FORM}"),
        Ok(_) if !has_host => format!("has no host; {FORM}"),
        Ok(url) if !url.username().is_empty() => {
            "has a user name, but a webhook's password is its signing secret; to log in, put an \
             Authorization header in the option headers_file"
                .to_owned()
        }
        Ok(url) if url.fragment().is_some() => "has a #, which is never sent; write %23".to_owned(),
        Ok(url) => return Ok(url),
    };
    Err(Error::stop(format!("the URL {fault}")))
}

fn full_path(text: &str) -> Result<String, &'static str> {
    let path = text.starts_with('/').then(|| text.to_owned());
    path.ok_or("the file is read where the task runs; give its full path")
}

fn variable(text: &str) -> Result<String, &'static str> {
    let name = crate::endpoint::is_variable_name(text).then(|| text.to_owned());
    name.ok_or("give the name of a variable, like HOOK_HEADERS, with no $")
}

fn events(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_BATCH_EVENTS).contains(count));
    count.ok_or_else(|| format!("give a number from 1 to {MAX_BATCH_EVENTS}"))
}

fn bytes(text: &str) -> Result<usize, String> {
    let size = text.parse().ok().filter(|size| (ByteSize(1)..=MAX_BATCH_BYTES).contains(size));
    let size = size.map(|size| size.as_u64() as usize);
    size.ok_or_else(|| format!("give a size such as 256KiB, of at most {MAX_BATCH_BYTES}"))
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(1)..=MAX_TIME;
    let time = humantime::parse_duration(text).ok().filter(|time| range.contains(time));
    time.ok_or("give a time such as 30s, from 1ms to 24h")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    fn fault(url: &str, options: &[(&str, &str)], password: Option<&str>) -> Option<String> {
        let options = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let endpoint = v1::Endpoint { url: url.into(), options, ..Default::default() };
        let password = password.map(str::to_owned);
        let parsed =
            Settings::parse(Endpoint { password, ..Endpoint::without_password(&endpoint) });
        parsed.err().map(|error| error.to_string())
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is() {
        let url = "http://h/in?key=hush";
        assert_eq!(fault("https://@h:8443/in?key=hush", &[("body", "array")], None), None);
        for (fault, cause) in [
            (fault("http:///in?key=hush", &[], None), "no host"),
            (fault("http://h:99999/?key=hush", &[], None), "port"),
            (fault("http://hush@h/", &[], None), "user name"),
            (fault("http://h/?key=#hush", &[], None), "%23"),
            (fault(url, &[], Some("hush")), "signing secret"),
            (fault(url, &[("batch_events", "0")], None), "from 1"),
            (fault(url, &[("batch_bytes", "1GiB")], None), "at most"),
            (fault(url, &[("timeout", "0s")], None), "1ms"),
            (fault(url, &[("headers_env", "Authorization: hush")], None), "variable"),
            (fault(url, &[("headers_file", "hush")], None), "full path"),
            (fault(url, &[("sslrootcert", "/ca.crt")], None), "https"),
            (fault(url, &[("on_refusal", "drop")], None), "stop or park"),
        ] {
            let fault = fault.unwrap_or_default();
            assert!(fault.contains(cause) && !fault.contains("hush"), "{cause}: {fault}");
        }
    }
}
