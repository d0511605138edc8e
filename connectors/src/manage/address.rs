//! Tells whether two URLs name one database.

use percent_encoding::percent_decode_str;

use crate::v1;

/// Where a URL leads, without who connects and how. Other names of one host go unnoticed.
#[derive(PartialEq)]
pub(super) struct Address {
    pub scheme: String,
    host: String,
    port: String,
    database: String,
    /// For a local host: tasks with other tags may mean other machines by it.
    tags: Vec<String>,
}

impl Address {
    pub fn of(endpoint: &v1::Endpoint) -> Self {
        let (scheme, rest) = endpoint.url.split_once("://").unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (address, ""),
        };
        let part = |key: &str, in_place: &str, default: &str| {
            let mut parameters = query.split('&').filter_map(|it| it.split_once('='));
            let text = parameters.rfind(|it| it.0 == key).map_or(in_place, |it| it.1);
            let text = if text.is_empty() { default } else { text };
            percent_decode_str(text).decode_utf8_lossy().into_owned()
        };
        let (scheme, default_port, default_database) = match scheme {
            "postgres" | "postgresql" => ("postgres", "5432", part("user", user, "")),
            "mysql" | "mariadb" => ("mysql", "3306", String::new()),
            other => (other, "", String::new()),
        };
        let mut host = part("socket", &part("host", host, "localhost"), "").to_lowercase();
        if matches!(host.as_str(), "127.0.0.1" | "[::1]") {
            host = "localhost".to_owned();
        }
        let is_local = host == "localhost" || host.starts_with('/');
        Self {
            scheme: scheme.to_owned(),
            port: part("port", port, default_port),
            database: part("dbname", path, &default_database),
            tags: if is_local { endpoint.tags.clone() } else { Vec::new() },
            host,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> v1::Endpoint {
        crate::manage::endpoint(url, None).unwrap()
    }

    #[test]
    fn one_database_is_known_under_its_spellings() {
        let shop = Address::of(&at("postgres://a@localhost/shop"));
        for same in [
            "postgresql://b:x@127.0.0.1:5432/shop?sslmode=require",
            "postgres://shop@[::1]",
            "postgres://LOCALHOST/sh%6Fp",
            "postgres:///?host=localhost&dbname=shop",
        ] {
            assert!(Address::of(&at(same)) == shop, "{same}");
        }
        for other in ["localhost/Shop", "localhost:5433/shop", "db/shop", "localhost/shop?port=1"] {
            assert!(Address::of(&at(&format!("postgres://a@{other}"))) != shop, "{other}");
        }
        let tags = vec!["far".to_owned()];
        assert!(Address::of(&v1::Endpoint { tags, ..at("postgres://a@localhost/shop") }) != shop);
    }
}
