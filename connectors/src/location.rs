//! Where backups and exports go: a directory, or a prefix in S3 with settings from the environment.

use std::env;
use std::path::PathBuf;

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// As it was given, so perhaps relative.
    Directory(PathBuf),
    Bucket {
        name: String,
        prefix: Key,
    },
}

impl Location {
    /// Looks at nothing but the text. No error quotes it, as it may have credentials.
    pub fn parse(given: &str) -> Result<Self> {
        let rest = match given.split_once("://") {
            Some(("s3", rest)) => rest,
            None if !given.is_empty() => return Ok(Self::Directory(given.into())),
            _ => {
                return Err(Error::stop(
                    "it must be a directory or in S3; give a path, or s3://BUCKET/PREFIX",
                ));
            }
        };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = !name.is_empty()
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        match Key::parse(prefix).ok().filter(|_| is_name && !prefix.contains('?')) {
            Some(prefix) => Ok(Self::Bucket { name: name.to_owned(), prefix }),
            None => Err(Error::stop(
                "write the URL as s3://BUCKET/PREFIX; credentials and settings go in AWS_* variables",
            )),
        }
    }
}

/// Sends nothing yet, but reads the system's certificates.
pub fn open_bucket(name: &str) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
    let is_set = |key| builder.get_config_value(&key).is_some();
    let has_credentials = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
    ];
    // AWS's own tools obey this variable, and the library does not.
    let is_metadata_off =
        env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it.eq_ignore_ascii_case("true"));
    if is_metadata_off && !has_credentials.into_iter().any(is_set) {
        return Err(Error::stop(
            "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = endpoint.iter().find_map(|key| builder.get_config_value(key));
    if endpoint.is_some_and(|it| !it.starts_with("https://"))
        && env::var_os("AWS_ALLOW_HTTP").is_none()
    {
        return Err(Error::stop(
            "the S3 endpoint is not https://, so others could read what is sent; to use it anyway, \
             set AWS_ALLOW_HTTP=true",
        ));
    }
    // The default of 30 seconds is too short for an object on a slow link.
    if env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "10m");
    }
    forebay_client::proto::tls::install_provider();
    builder.build().map_err(|error| explain(error).context("the AWS_* variables cannot be used"))
}

/// The library's messages repeat their causes, all but the last.
pub fn explain(error: object_store::Error) -> Error {
    let message = error.to_string();
    if message.contains("NoSuchBucket") {
        return Error::transient(
            "there is no such bucket (NoSuchBucket); create it, or name another",
        );
    }
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    match causes.last().map(ToString::to_string).filter(|cause| !message.contains(cause)) {
        Some(cause) => Error::transient(format!("{message}: {cause}")),
        None => Error::transient(message),
    }
}
