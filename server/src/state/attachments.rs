//! What commits together with an append's records: its position, group commits and schemas.

use std::collections::BTreeMap;

use forebay_proto::ApiError;
use forebay_proto::limits::check;
use forebay_proto::v1::Reason;
use xxhash_rust::xxh3::xxh3_64;

use super::{Effect, MAX_SCHEMAS, Outcome, detached};
use crate::pb::{Append, Appended, KnownSchema, SchemaCommit, State, StoredSchema};

impl State {
    pub(super) fn check_attachments(&self, append: &Append) -> Outcome<()> {
        let (mut removed, mut added) = (0, 0);
        if let Some(position) = &append.position {
            removed += self.producer(&append.producer)?.position().len();
            added += position.len();
        }
        for commit in &append.group_commits {
            removed += self.check_commit(commit)?;
            added += commit.state.len();
        }
        self.check_opaque(removed, added)?;

        let mut schema_count = self.schema_count as usize;
        for write in append.writes.iter().filter(|write| !write.schemas.is_empty()) {
            let known = &self.stream(write.stream_ref())?.schemas;
            let mut new = BTreeMap::new();
            for schema in &write.schemas {
                let hash = xxh3_64(&schema.definition);
                let stored = known.get(&schema.id).map(|known| known.hash);
                let first = stored.unwrap_or_else(|| *new.entry(&schema.id).or_insert(hash));
                if first != hash {
                    let message = format!(
                        "stream {:?} has a different schema with id {:?}; schemas never change, so \
                         give this one a new id",
                        write.stream_ref().name,
                        schema.id
                    );
                    return Err(ApiError::new(Reason::AlreadyExists, message));
                }
            }
            schema_count += new.len();
        }
        check("schemas", schema_count, MAX_SCHEMAS, "remove streams that are no longer used")
    }

    /// Stores what `check_attachments` has checked.
    pub(super) fn attach(
        &mut self,
        append: &Append,
        appended: &[Appended],
        effects: &mut Vec<Effect>,
    ) -> Outcome<()> {
        if let (Some(position), Some(producer)) =
            (&append.position, self.producers.get_mut(&append.producer))
        {
            let replaced = producer.position.replace(detached(position)).unwrap_or_default();
            self.count_opaque(replaced.len(), position.len());
        }
        append.group_commits.iter().try_for_each(|commit| self.carry_out_commit(commit))?;
        let time_us = self.time_us;
        for write in append.writes.iter().filter(|write| !write.schemas.is_empty()) {
            let records = appended.iter().find(|it| it.stream == write.stream_ref().name);
            for schema in &write.schemas {
                let stream = self.stream_mut(write.stream_ref())?;
                let offset = records.map_or(stream.end_offset, |records| records.start_offset);
                stream.schema_commits += 1;
                let latest =
                    Some(SchemaCommit { sequence: stream.schema_commits, time_us, offset });
                if let Some(known) = stream.schemas.get_mut(&schema.id) {
                    known.latest = latest;
                } else {
                    let hash = xxh3_64(&schema.definition);
                    let known = KnownSchema { hash, first: latest, latest };
                    stream.schemas.insert(schema.id.clone(), known);
                    let schema = Some(schema.clone());
                    effects.push(Effect::Schema(StoredSchema {
                        stream_number: stream.number,
                        schema,
                    }));
                    self.schema_count += 1;
                }
            }
        }
        Ok(())
    }
}
