//! The life of a member: it joins, changes, is copied and renamed, and leaves.

use std::sync::Arc;

use super::layout::{Member, Seating};
use super::locked::Locked;
use super::owners::Rows;
use super::seating::{self, Conflict, Plan, Request};
use super::{Dialect, Host, Sql, Words, registry};
use crate::sink::Merge;
use crate::sql_sink::State;
use crate::sql_sink::renames::aside;
use crate::v1::Column;
use crate::{Error, Result, Table};

/// Why a table is to be seated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// Rows have come in this schema.
    Rows,
    /// The source has announced the schema. A table that is no member yet has no rows to lose, and so
    /// may stay out until it fits.
    Announcement,
    /// A copy follows.
    Copy,
}

impl<H: Host> Locked<'_, H> {
    /// Makes the table a member in this schema, under this origin. It returns `None` only for an
    /// [`Occasion::Announcement`].
    pub async fn admit(
        &mut self,
        table: &Table,
        merge: &Merge,
        occasion: Occasion,
    ) -> Result<Option<Member>> {
        let old = self.own(table).cloned();
        if let Some(old) = &old
            && (old.seating.schema_id == table.schema_id() && old.origin == merge.origin)
        {
            return Ok(Some(old.clone()));
        }
        let rival = self.rival(table, merge)?;
        let plan = match self.plan(table, merge, occasion).await? {
            Ok(plan) => plan,
            Err(_) if old.is_none() && occasion == Occasion::Announcement => return Ok(None),
            Err(Conflict(fault)) => {
                let (source, target) = (table.source_subject(), table.subject());
                return Err(Error::stop(format!(
                    "{source} cannot be merged into {target}: it {fault}"
                )));
            }
        };
        match rival {
            Some(rival) if old.is_some() => self.move_aside(rival).await?,
            // The table has come back with another id, and takes over the rows.
            Some(rival) => self.erase(&rival).await?,
            None => {}
        }
        let mut member = old.unwrap_or_else(|| Member {
            sink_id: self.host.sink_id().to_owned(),
            table_id: table.id().to_owned(),
            origin: merge.origin.clone(),
            state: State::Tolerant,
            seating: Seating::default(),
        });
        self.members.retain(|other| !other.is(&member));
        self.carry_out(plan, &mut member).await?;
        self.relabel(&mut member, &merge.origin).await?;
        self.save(member.clone()).await?;
        Ok(Some(member))
    }

    async fn plan(
        &mut self,
        table: &Table,
        merge: &Merge,
        occasion: Occasion,
    ) -> Result<Result<Plan, Conflict>> {
        let origin_column = merge.origin_column.as_deref().unwrap_or_default();
        if let Err(conflict) = seating::check(table, origin_column, self.words) {
            return Ok(Err(conflict));
        }
        self.host.make_way(table).await?;
        if !self.is_founded {
            self.found(table, origin_column).await?;
        }
        if self.layout.origin_column != origin_column {
            let has = match self.layout.origin_column.as_str() {
                "" => "no origin column".to_owned(),
                name => format!("the origin column {name:?}"),
            };
            return Err(self.fault(&format!("has {has}; give this sink's rule the same")));
        }
        let actual = self.actual().await?;
        let old = self.own(table);
        let is_other = |it: &&Member| it.origin != merge.origin || old.is_some();
        let others = self.members.iter().filter(|it| old.is_none_or(|old| !it.is(old)));
        let request = Request {
            table,
            old: old.map(|old| &old.seating),
            others: &Vec::from_iter(others.filter(is_other).cloned()),
            actual: &actual,
            is_recopied: occasion == Occasion::Copy,
            words: self.words,
        };
        Ok(seating::plan(&self.layout, &request))
    }

    /// A new table is empty.
    pub async fn create(&mut self, table: &Table, merge: &Merge) -> Result<()> {
        let Some(member) = self.admit(table, merge, Occasion::Announcement).await? else {
            return Ok(());
        };
        self.change_rows(|owners| owners.delete(&member.origin)).await?;
        self.save(Member { state: State::Exact, ..member }).await
    }

    /// For a table whose rows no change has reached, the user may have loaded them as they were before.
    pub async fn meet(&mut self, previous: &Table, merge: &Merge) -> Result<()> {
        if self.own(previous).is_none() && self.rival(previous, merge)?.is_none() {
            self.admit(previous, merge, Occasion::Announcement).await?;
        }
        Ok(())
    }

    pub async fn begin_copy(&mut self, table: &Table, merge: &Merge) -> Result<()> {
        let Some(mut member) = self.admit(table, merge, Occasion::Copy).await? else {
            return Ok(());
        };
        let origin = &member.origin;
        member.seating.has_stale_rows = match table.has_key() {
            true => self.change_rows(|owners| owners.mark_stale(origin)).await? > 0,
            false => self.change_rows(|owners| owners.delete(origin)).await.map(|_| false)?,
        };
        self.save(Member { state: State::Copying, ..member }).await
    }

    pub async fn end_copy(&mut self, table: &Table, merge: &Merge) -> Result<()> {
        if !self.own(table).is_some_and(|member| member.state.is_copying()) {
            return Ok(());
        }
        let Some(member) = self.admit(table, merge, Occasion::Rows).await? else { return Ok(()) };
        if member.seating.has_stale_rows {
            self.change_rows(|owners| owners.delete_stale(&member.origin)).await?;
        }
        let state = if member.state.is_tolerant() { State::Tolerant } else { State::Exact };
        self.save(Member { state, ..member }).await
    }

    /// The merged table stays, even with no member.
    pub async fn leave(&mut self, table: &Table) -> Result<()> {
        let Some(member) = self.own(table).cloned() else { return Ok(()) };
        self.change_rows(|owners| owners.delete(&member.origin)).await?;
        self.erase(&member).await
    }

    /// For a table that is renamed into the merge. `table` is its old schema under the merged name. It
    /// becomes a member in the same commit as it gets its rows.
    pub async fn take_in(
        &mut self,
        table: &Table,
        merge: &Merge,
        rows: &Rows,
        state: State,
    ) -> Result<()> {
        check_is_whole(state)?;
        if let Some(rival) = self.rival(table, merge)? {
            self.move_aside(rival).await?;
        }
        let Some(member) = self.admit(table, merge, Occasion::Copy).await? else { return Ok(()) };
        self.change_rows(|owners| owners.delete(&member.origin)).await?;
        self.change_rows(|owners| owners.take_in(&member, table, rows)).await?;
        self.save(Member { state, ..member }).await
    }

    /// The member's rows as they stand, and its state.
    pub fn rows(&mut self, table: &Table) -> Option<(Rows, State)> {
        let member = self.own(table)?.clone();
        Some((self.owners().rows(&member, table), member.state))
    }

    fn own(&self, table: &Table) -> Option<&Member> {
        let (sink_id, table_id) = (self.host.sink_id(), table.id());
        self.members.iter().find(|it| it.sink_id == sink_id && it.table_id == table_id)
    }

    /// Another table of this sink's that has the origin.
    fn rival(&self, table: &Table, merge: &Merge) -> Result<Option<Member>> {
        match self.members.iter().find(|member| member.origin == merge.origin) {
            Some(Member { sink_id, origin, .. }) if sink_id != self.host.sink_id() => Err(self
                .fault(&format!(
                    "gets {origin} from another sink, whose id is {sink_id}; remove that sink, or \
                     if it is gone, delete its rows from the target's table of members"
                ))),
            found => Ok(found.filter(|it| it.table_id != table.id()).cloned()),
        }
    }

    /// It keeps its rows until its own rename comes, as when two tables swap their names.
    async fn move_aside(&mut self, mut member: Member) -> Result<()> {
        let origin = aside(&member.origin, &format!("{}{}", member.sink_id, member.table_id));
        self.relabel(&mut member, &origin).await?;
        self.save(member).await
    }

    async fn relabel(&mut self, member: &mut Member, origin: &str) -> Result<()> {
        if member.origin != origin {
            self.change_rows(|owners| owners.delete(origin)).await?;
            let kept = self.host.link().keep_unassigned(self.name).await?;
            self.change_rows(|owners| owners.relabel(&member.origin, origin, &kept)).await?;
            origin.clone_into(&mut member.origin);
        }
        Ok(())
    }

    async fn save(&mut self, member: Member) -> Result<()> {
        registry::save(self.host.link(), &self.id, &member).await?;
        self.members.retain(|other| !other.is(&member));
        self.members.push(member);
        Ok(())
    }

    async fn erase(&mut self, member: &Member) -> Result<()> {
        self.members.retain(|other| !other.is(member));
        registry::erase(self.host.link(), &self.id, member).await
    }
}

impl Member {
    fn is(&self, other: &Self) -> bool {
        self.sink_id == other.sink_id && self.table_id == other.table_id
    }
}

/// Moves a member that is renamed out of a merge to a table of its own. `rows` are for `previous`.
pub(super) async fn hand_over<H: Host>(
    host: &mut H,
    previous: &Table,
    table: &Arc<Table>,
    (rows, state): (Rows, State),
) -> Result<()> {
    check_is_whole(state)?;
    if state == State::Exact {
        host.begin_copy(table).await?;
        host.end_copy(table).await?;
    } else {
        host.prepare(table).await?;
    }
    let link = host.link();
    let words = Words(link.engine());
    let held = |column: &Column| {
        let at = previous.columns().iter().position(|it| it.id == column.id)?;
        rows.columns[at].as_ref().map(|name| words.name(name))
    };
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for column in table.columns().iter().filter(|it| it.generation_expression.is_empty()) {
        let initial = || link.constant(&column.initial_value.clone().unwrap_or_default(), column);
        values.push(held(column).map_or_else(initial, Ok)?);
        names.push(words.name(&column.name));
    }
    let (to, from) = (words.table(table.name()), words.table(&rows.table));
    let (names, values, condition) = (names.join(", "), values.join(", "), rows.condition);
    let insert =
        format!("INSERT INTO {to} ({names}) SELECT {values} FROM {from} WHERE {condition}");
    link.change_rows(&insert).await.map(drop)
}

fn check_is_whole(state: State) -> Result<()> {
    if !state.is_copying() {
        return Ok(());
    }
    Err(Error::stop(
        "it was renamed into or out of a merge during its copy; move the sink past this change with \
         `forebay group seek`, and then run `forebay pipeline recopy`",
    ))
}
