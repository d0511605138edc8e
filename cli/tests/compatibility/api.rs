//! The protos and the connectors' messages have all that each release's had, under the same names, numbers and types.

use std::collections::BTreeSet;
use std::fs;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

use crate::declared::{connector_fields, protos};
use crate::releases;

/// Everything that a generated client depends on, a line for each.
fn promises(api: &FileDescriptorSet) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for file in &api.file {
        let scope = format!("{}: {}", file.name(), file.package());
        add_types(&scope, &file.message_type, &file.enum_type, &mut lines);
        for service in &file.service {
            lines.extend(service.method.iter().map(|rpc| {
                let streams = (rpc.client_streaming(), rpc.server_streaming());
                let (name, input, output) = (rpc.name(), rpc.input_type(), rpc.output_type());
                format!(
                    "{scope}.{}/{name}({input}) -> {output}, streams {streams:?}",
                    service.name()
                )
            }));
        }
    }
    lines
}

fn add_types(
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    lines: &mut BTreeSet<String>,
) {
    for enumeration in enums {
        let values = enumeration.value.iter();
        lines.extend(
            values.map(|it| {
                format!("{scope}.{}.{} = {}", enumeration.name(), it.name(), it.number())
            }),
        );
    }
    for message in messages {
        let scope = format!("{scope}.{}", message.name());
        for field in &message.field {
            // An `optional` field is in a oneof of its own.
            let oneof = field.oneof_index.map(|at| message.oneof_decl[at as usize].name());
            let (label, kind, named) = (field.label(), field.r#type(), field.type_name());
            lines.insert(format!(
                "{scope}.{} = {}: {label:?} {kind:?}{named} in {oneof:?}",
                field.name(),
                field.number()
            ));
        }
        add_types(&scope, &message.nested_type, &message.enum_type, lines);
        lines.insert(scope);
    }
}

fn broken(released: &FileDescriptorSet, present: &FileDescriptorSet) -> Vec<String> {
    promises(released).difference(&promises(present)).cloned().collect()
}

#[test]
fn nothing_that_was_released_is_removed_renumbered_retyped_or_renamed() {
    for release in releases() {
        let released =
            FileDescriptorSet::decode(&fs::read(release.join("api.binpb")).unwrap()[..]).unwrap();
        assert!(promises(&released).len() > 500, "{release:?} has too little to be the API");
        let has_internal = released.file.iter().any(|it| it.package() == "forebay.internal");
        assert!(has_internal, "{release:?} lacks the protos of server/proto");
        assert_eq!(broken(&released, &protos()), [""; 0], "since {release:?}");
    }
}

#[test]
fn the_messages_that_connectors_store_only_grow() {
    let present = connector_fields();
    for release in releases() {
        let released = fs::read_to_string(release.join("connector-fields.txt")).unwrap();
        let mut lost = Vec::from_iter(released.lines());
        assert!(lost.len() > 200, "{release:?} has too few fields");
        // Two connectors may have the same line, and each must keep its own.
        for field in &present {
            if let Some(at) = lost.iter().position(|it| it == field) {
                lost.remove(at);
            }
        }
        assert_eq!(lost, [""; 0], "since {release:?}");
    }
}

fn message<'a>(api: &'a mut FileDescriptorSet, name: &str) -> &'a mut DescriptorProto {
    api.file
        .iter_mut()
        .flat_map(|file| &mut file.message_type)
        .find(|it| it.name() == name)
        .unwrap()
}

/// `StreamInfo.start_offset`.
fn field(api: &mut FileDescriptorSet) -> &mut FieldDescriptorProto {
    &mut message(api, "StreamInfo").field[2]
}

#[test]
fn the_check_finds_each_kind_of_break_and_allows_additions() {
    type Edit = fn(&mut FileDescriptorSet);
    fn file<'a>(
        api: &'a mut FileDescriptorSet,
        name: &str,
    ) -> &'a mut prost_types::FileDescriptorProto {
        api.file.iter_mut().find(|file| file.name().ends_with(name)).unwrap()
    }
    let breaks: [(Edit, &str); 10] = [
        (|api| _ = message(api, "StreamInfo").field.remove(2), "start_offset"),
        (|api| field(api).number = Some(99), "start_offset"),
        (|api| field(api).name = Some("first_offset".into()), "start_offset"),
        (|api| field(api).set_type(Type::Int64), "start_offset"),
        (|api| field(api).set_label(Label::Repeated), "start_offset"),
        (|api| message(api, "Place").field[0].oneof_index = None, "Place."),
        (|api| message(api, "GetStatusRequest").name = Some("Other".into()), "GetStatusRequest"),
        (
            |api| file(api, "errors.proto").enum_type[0].value[1].number = Some(9),
            "OUTCOME_NOT_WRITTEN",
        ),
        (|api| _ = file(api, "cluster.proto").service[0].method.remove(0), "Cluster/GetStatus"),
        (
            |api| file(api, "cluster.proto").service[0].method[0].server_streaming = Some(true),
            "GetStatus",
        ),
    ];
    for (edit, named) in breaks {
        let mut edited = protos();
        edit(&mut edited);
        let found = broken(&protos(), &edited);
        assert!(found.len() == 1 && found[0].contains(named), "{named}: {found:?}");
    }
    let mut grown = protos();
    let added = FieldDescriptorProto {
        name: Some("new".into()),
        number: Some(99),
        ..field(&mut grown).clone()
    };
    message(&mut grown, "StreamInfo").field.push(added);
    assert_eq!(broken(&protos(), &grown), [""; 0]);
}
