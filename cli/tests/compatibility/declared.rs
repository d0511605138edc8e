//! The protobuf messages that the present code declares. The fixtures keep those of each release.

use std::fs;
use std::path::Path;

use forebay_client::proto::FILE_DESCRIPTOR_SET;
use forebay_server::INTERNAL_DESCRIPTOR_SET;
use prost::Message;
use prost_types::FileDescriptorSet;

/// The API, then what nodes store and send to each other.
pub fn protos() -> FileDescriptorSet {
    let mut protos = FileDescriptorSet::decode(FILE_DESCRIPTOR_SET).unwrap();
    protos.merge(INTERNAL_DESCRIPTOR_SET).unwrap();
    protos.file.iter_mut().for_each(|file| file.source_code_info = None);
    protos
}

/// A line for each field and enum value that the connectors derive with prost. These have no
/// descriptor, so they are read from the source. No line names its file, which is free to move.
pub fn connector_fields() -> Vec<String> {
    let mut fields = Vec::new();
    add_fields(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../connectors/src"), &mut fields);
    fields.sort();
    fields
}

fn add_fields(path: &Path, fields: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| add_fields(&entry.unwrap().path(), fields));
    }
    if path.extension().is_none_or(|it| it != "rs") {
        return;
    }
    let source = fs::read_to_string(path).unwrap();
    let mut lines = source.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    let last_word = |text: &str| text.rsplit(' ').next().unwrap().to_owned();
    while let Some(line) = lines.next() {
        let is_enum = line.contains("Enumeration");
        if !line.starts_with("#[derive(") || !(is_enum || line.contains("Message")) {
            continue;
        }
        let name = last_word(lines.find_map(|line| line.strip_suffix(" {")).unwrap());
        let mut body = lines.by_ref().take_while(|line| *line != "}");
        while let Some(line) = body.next() {
            if line.starts_with("#[prost(") {
                let field = body.find(|line| !line.starts_with('#')).unwrap();
                let field = last_word(field.split_once(':').unwrap().0);
                fields.push(format!("{name}.{field} {line}"));
            } else if is_enum && line.ends_with(',') {
                fields.push(format!("{name}.{}", line.trim_end_matches(',')));
            }
        }
    }
}
