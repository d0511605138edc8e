//! Reads a `postgres://` URL. No error quotes a part that could be a misplaced password.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::connect::{Database, Host};
use super::tls::{SslMode, Tls};
use crate::{Endpoint, Error, Result};

const FORM: &str = "write it like postgres://user@host:5432/database";
const PARAMETERS: &str =
    "host, port, user, dbname, sslmode, sslrootcert, sslcert, sslkey, connect_timeout";

impl Database {
    /// It does no I/O, and leaves the endpoint's options to the caller.
    pub(crate) fn parse(endpoint: &Endpoint) -> Result<Self> {
        let rest = endpoint.url.split_once("://").map_or("", |(_, rest)| rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, name) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = split_port(address)?;
        let [mut user, mut host, mut port, mut name] =
            [decode(user)?, decode(host)?, decode(port)?, decode(name)?];
        let (mut mode, mut tls, mut connect_timeout) = (None, Tls::default(), 10);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').ok_or_else(|| {
                Error::stop(format!("a parameter of the URL has no value; use {PARAMETERS}"))
            })?;
            let value = decode(value)?;
            match key {
                "host" => host = value,
                "port" => port = value,
                "user" => user = value,
                "dbname" => name = value,
                "sslmode" => mode = Some(SslMode::parse(&value)?),
                "sslrootcert" => tls.root_certificates = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                "connect_timeout" => {
                    let seconds = value.parse().ok().filter(|seconds| (1..=600).contains(seconds));
                    connect_timeout = seconds.ok_or_else(|| {
                        Error::stop("the URL's connect_timeout is not 1 to 600 seconds")
                    })?;
                }
                _ => {
                    let message = format!("the URL has no parameter {key:?}; use {PARAMETERS}");
                    return Err(Error::stop(message));
                }
            }
        }
        let port = if port.is_empty() { Some(5432) } else { port.parse().ok() };
        let Some(port) = port.filter(|&port| port != 0) else {
            return Err(Error::stop(format!("the URL's port is not 1 to 65535; {FORM}")));
        };
        let host = match host {
            host if host.starts_with('/') => Host::Unix(PathBuf::from(host)),
            host if host.is_empty() => {
                return Err(Error::stop(format!("the URL has no host; {FORM}")));
            }
            host if host.contains(',') => {
                return Err(Error::stop("the URL has several hosts; name the primary alone"));
            }
            host => Host::Tcp(host),
        };
        // The task may run on any machine, so the name of the local user is no default.
        if user.is_empty() {
            return Err(Error::stop(format!("the URL has no user; {FORM}")));
        }
        tls.set_mode(mode, &host)?;
        Ok(Self {
            host,
            port,
            name: if name.is_empty() { user.clone() } else { name },
            user,
            password: endpoint.password.clone(),
            tls,
            connect_timeout: Duration::from_secs(connect_timeout),
        })
    }
}

fn split_port(address: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']') {
        Some((host, port)) => Ok((host, port.strip_prefix(':').unwrap_or(port))),
        None => Err(Error::stop("the URL's host has a [ with no ]; write it like [::1]:5432")),
    }
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Error::stop("the URL has a % code that is not text; write % itself as %25")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Database> {
        Database::parse(&Endpoint { url: url.to_owned(), ..Endpoint::default() })
    }

    #[test]
    fn every_form_of_address_is_read() {
        for (url, shown) in [
            ("postgres://u@h", r#"database "u" at h:5432"#),
            ("postgresql://u@[::1]:7/a%20b?sslmode=require", r#"database "a b" at [::1]:7"#),
            ("postgres://u@%2Frun%2Fpg/d", r#"database "d" at /run/pg:5432"#),
            ("postgres:///d?host=/run/pg&port=7&user=u", r#"database "d" at /run/pg:7"#),
        ] {
            assert_eq!(parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_wrong_url_is_named_and_what_may_be_a_password_is_not() {
        for (url, named) in [
            ("postgres://u:secret/d", "port"),
            ("postgres://h/d", "no user"),
            ("postgres://u@/d", "no host"),
            ("postgres://u@a,b/d", "several hosts"),
            ("postgres://u@[::1/d", "no ]"),
            ("postgres://u@h/d?pasword=secret", "\"pasword\""),
            ("postgres://u@h/d?secret", "no value"),
            ("postgres://u@h/d?sslmode=secret", "sslmode"),
            ("postgres://u@h/d?sslcert=/c", "sslkey"),
            ("postgres://u@h/d?sslmode=verify-ca", "sslrootcert"),
            ("postgres://u@h/secret%ff", "% code"),
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(message.contains(named) && !message.contains("secret"), "{url}: {message}");
        }
    }
}
