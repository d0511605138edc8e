//! Generates the API from the .proto files, with no need for a system `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

const FILES: [&str; 8] = [
    "forebay/v1/changes.proto",
    "forebay/v1/cluster.proto",
    "forebay/v1/errors.proto",
    "forebay/v1/groups.proto",
    "forebay/v1/pipelines.proto",
    "forebay/v1/producers.proto",
    "forebay/v1/records.proto",
    "forebay/v1/streams.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=forebay");
    let descriptors = protox::compile(FILES, ["."])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .bytes(".")
        .codec_path("crate::codec::BoundedCodec")
        .compile_fds(descriptors)?;
    Ok(())
}
