//! What a merged table can have once its members agree: their names, NOT NULL and defaults.

use super::Words;
use super::layout::{Layout, Member, Slot, Step};
use crate::sql_sink::renames::aside;

pub(super) fn is_held(slot: u32, members: &[Member]) -> bool {
    members.iter().any(|member| member.seating.in_slot(slot).is_some())
}

/// The slot as the members would have it, but for its name in the target.
pub(super) fn agreed(slot: &Slot, members: &[Member]) -> Slot {
    let held = Vec::from_iter(members.iter().filter_map(|it| it.seating.in_slot(slot.id())));
    let mut agreed = slot.clone();
    let Some(first) = held.first() else { return agreed };
    if held.iter().all(|column| column.name != slot.wanted_name) {
        agreed.want(&first.name);
    }
    if held.len() == members.len() && !slot.is_users {
        agreed.column.not_null |= held.iter().all(|column| column.not_null);
        // A default is worded for its type.
        if held.iter().all(|column| column.default_expression == first.default_expression)
            && held.iter().any(|column| column.r#type == slot.column.r#type)
        {
            agreed.column.default_expression.clone_from(&first.default_expression);
        }
    }
    agreed
}

/// The next rename towards the wanted names. Of two slots that want one, the one that has it keeps it.
pub(super) fn next_rename(layout: &Layout, words: Words) -> Option<Step> {
    let rename = |slot: &Slot, name: String| slot.step(|it| it.column.name = name);
    let is_misnamed = |slot: &&Slot| slot.column.name != slot.wanted_name;
    let holder = |slot: &Slot| {
        let mut others = layout.slots.iter().filter(|other| other.id() != slot.id());
        others.find(|other| words.is_same(&other.column.name, &slot.wanted_name))
    };
    let misnamed = || layout.slots.iter().filter(is_misnamed);
    if let Some(slot) = misnamed().find(|slot| holder(slot).is_none()) {
        return Some(rename(slot, slot.wanted_name.clone()));
    }
    let in_the_way = misnamed().filter_map(holder).find(|it| {
        !words.is_same(&it.column.name, &it.wanted_name)
            && it.column.name != aside(&it.wanted_name, &it.id().to_string())
    })?;
    Some(rename(in_the_way, aside(&in_the_way.wanted_name, &in_the_way.id().to_string())))
}
