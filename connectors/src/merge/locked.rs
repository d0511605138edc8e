//! A merged table under its lock, and the changing of its columns.
//!
//! Where DDL commits, so does each step here. Each leaves a table that every member can write to, and
//! from which the change in hand can start again.

use super::layout::{Layout, Member, Slot, Step};
use super::owners::{Owners, key_column, keys_shape};
use super::seating::{Fill, Plan};
use super::{Dialect, Host, Sql, Words, registry, tidy};
use crate::table::subject;
use crate::v1::{Column, TableName, Value};
use crate::{Error, ErrorKind, Result, Table};

pub(super) struct Locked<'a, H> {
    pub host: &'a mut H,
    pub name: &'a TableName,
    pub id: String,
    pub words: Words,
    /// Whether the table has been made or adopted. Until then the layout is empty.
    pub is_founded: bool,
    pub layout: Layout,
    /// Of all sinks.
    pub members: Vec<Member>,
}

impl<'a, H: Host> Locked<'a, H> {
    /// It must end in [`release`](Self::release), or in an error that ends the session.
    pub async fn take(host: &'a mut H, name: &'a TableName) -> Result<Self> {
        let (id, link) = (registry::merge_id(name), host.link());
        link.lock(&id).await?;
        let members = registry::members(link, &[("merge_id", &id)]).await?;
        let mut layout = registry::layout(link, &id).await?;
        if members.is_empty() && link.columns(name).await?.is_none() {
            layout = None;
        }
        let (words, is_founded) = (Words(link.engine()), layout.is_some());
        let layout = layout.unwrap_or_default();
        let mut locked = Self { host, name, id, words, is_founded, layout, members };
        if let Some(step) = locked.layout.pending.clone() {
            match locked.run(step).await {
                // It must not stop every sink for good. The change that needs it will try again.
                Err(error) if error.kind == ErrorKind::Stop => {
                    locked.layout.pending = None;
                    locked.save_layout().await?;
                }
                finished => finished?,
            }
        }
        Ok(locked)
    }

    pub async fn release(self) -> Result<()> {
        self.host.link().unlock(&self.id).await
    }

    /// Makes the table for its first member, or takes the user's.
    pub async fn found(&mut self, table: &Table, origin_column: &str) -> Result<()> {
        let (name, words) = (self.name, self.words);
        if registry::is_kept_alone(self.host.link(), name).await? {
            return Err(self.fault("mirrors another table; merge that too, or merge into another"));
        }
        self.layout = Layout::of(table, origin_column, words);
        let actual = self.host.link().columns(name).await?;
        match &actual {
            Some(actual) => self.adopt(actual)?,
            None => self.host.link().create_table(name, &self.layout.shape(words)).await?,
        }
        if !self.layout.key.is_empty() {
            let link = self.host.link();
            let keys = registry::keys_name(link, &self.id);
            let quoted = words.table(&keys);
            if link.columns(&keys).await?.is_some() {
                link.define(&keys, &format!("DROP TABLE {quoted}")).await?;
            }
            link.create_table(&keys, &keys_shape(&self.layout, words)).await?;
            if !self.layout.has_origin() {
                let index = words.name(&format!("{}_origin", keys.name));
                link.define(&keys, &format!("CREATE INDEX {index} ON {quoted} (origin)")).await?;
                self.change_rows(|owners| vec![owners.list_foreign()]).await?;
            }
        }
        self.is_founded = true;
        self.save_layout().await
    }

    fn adopt(&mut self, actual: &[Column]) -> Result<()> {
        let words = self.words;
        let named = |name: &str| actual.iter().find(|it| words.is_same(&it.name, name));
        let shape = self.layout.shape(words);
        let origin = Some(self.layout.origin_column.as_str()).filter(|name| !name.is_empty());
        if let Some(name) =
            origin.into_iter().chain(shape.key_names()).find(|it| named(it).is_none())
        {
            let fix = "add it to the table and its primary key, or drop the table";
            return Err(self.fault(&format!("lacks the column {name:?}; {fix}")));
        }
        self.layout
            .slots
            .retain_mut(|slot| named(&slot.column.name).map(|it| slot.adopt(it)).is_some());
        Ok(())
    }

    /// Widens the table, and brings the member's rows into their slots. `members` must be the others.
    pub async fn carry_out(&mut self, plan: Plan, member: &mut Member) -> Result<()> {
        let Plan { layout, seating, updates: [first, mut second], vacated } = plan;
        for step in self.layout.steps_to(&layout) {
            self.run(step).await?;
        }
        // No DDL may come from here until the member is saved.
        let is_own = self.owners().is_from(&member.origin);
        for id in vacated {
            let Some(slot) = self.layout.slot(id).cloned() else { continue };
            let is_others = format!("IS NOT NULL AND ({is_own}) IS NOT TRUE");
            if tidy::is_held(id, &self.members) || self.has_row(&slot, &is_others).await? {
                second.push((id, Fill::Value(Value::default())));
            } else {
                self.run(slot.step(|slot| slot.is_spent = true)).await?;
            }
        }
        for update in [first, second].iter().filter(|update| !update.is_empty()) {
            let statement = self.update_statement(update, &is_own).await?;
            self.host.link().change_rows(&statement).await?;
        }
        member.seating = seating;
        Ok(())
    }

    async fn update_statement(&mut self, update: &[(u32, Fill)], is_own: &str) -> Result<String> {
        let kept = self.host.link().keep_unassigned(self.name).await?;
        let column = |id| self.layout.slot(id).map(|it| it.column.clone()).unwrap_or_default();
        let (mut assignments, mut needs) = (Vec::new(), Vec::new());
        for (id, fill) in update {
            let name = self.words.name(&column(*id).name);
            let value = match fill {
                Fill::Slot(from) => self.words.name(&column(*from).name),
                Fill::Value(value) => self.host.link().constant(value, &column(*id))?,
            };
            let is_null = matches!(fill, Fill::Value(Value { kind: None }));
            needs.push(if is_null { format!("{name} IS NOT NULL") } else { "TRUE".to_owned() });
            assignments.push(format!("{name} = {value}"));
        }
        let (table, assignments) = (self.words.table(self.name), assignments.join(", "));
        let needs = needs.join(" OR ");
        Ok(format!("UPDATE {table} SET {kept}{assignments} WHERE {is_own} AND ({needs})"))
    }

    /// Gives the table what its members now agree on. Rows that are no member's keep their values.
    pub async fn tidy(&mut self) -> Result<()> {
        if self.members.is_empty() {
            return Ok(());
        }
        for slot in self.layout.slots.clone() {
            let mut after = Some(tidy::agreed(&slot, &self.members));
            if !tidy::is_held(slot.id(), &self.members) {
                let is_empty = slot.is_spent || !self.has_row(&slot, "IS NOT NULL").await?;
                after.take_if(|_| is_empty);
            } else if let Some(after) = &mut after
                && after.column.not_null != slot.column.not_null
            {
                after.column.not_null = !self.has_row(&slot, "IS NULL").await?;
            }
            if after.as_ref() != Some(&slot) {
                self.run(Step { before: Some(slot), after }).await?;
            }
        }
        while let Some(step) = tidy::next_rename(&self.layout, self.words) {
            if let Some((before, after)) = step.before.as_ref().zip(step.after.as_ref()) {
                let (from, to) = (&before.column.name, &after.column.name);
                let actual = self.actual().await?;
                if actual.iter().any(|it| it.name != *from && self.words.is_same(&it.name, to)) {
                    return Err(self.fault(&format!("has a column {to:?} of its own; rename it")));
                }
            }
            self.run(step).await?;
        }
        Ok(())
    }

    async fn run(&mut self, step: Step) -> Result<()> {
        let [before, after] =
            [&step.before, &step.after].map(|it| it.as_ref().map(|it| &it.column));
        if before != after {
            self.layout.pending = Some(step.clone());
            self.save_layout().await?;
            self.alter(before, after, step.after.as_ref().is_some_and(|it| it.is_users)).await?;
        }
        self.layout.apply(&step);
        self.layout.pending = None;
        self.save_layout().await
    }

    /// It looks at the table first, since a crash may have come just after the DDL.
    async fn alter(
        &mut self,
        before: Option<&Column>,
        after: Option<&Column>,
        is_users: bool,
    ) -> Result<()> {
        let (actual, table, words) = (self.actual().await?, self.name, self.words);
        let found = |column: &Column| actual.iter().find(|it| it.name == column.name);
        let alter = format!("ALTER TABLE {}", words.table(table));
        let link = self.host.link();
        match (before, after) {
            (None, Some(added)) if found(added).is_none() => link.add_column(table, added).await,
            (Some(dropped), None) if found(dropped).is_some() => {
                link.define(table, &format!("{alter} DROP COLUMN {}", words.name(&dropped.name)))
                    .await
            }
            (Some(from), Some(to)) if from.name != to.name && found(to).is_none() => {
                let (from, to) = (words.name(&from.name), words.name(&to.name));
                link.define(table, &format!("{alter} RENAME COLUMN {from} TO {to}")).await
            }
            (Some(from), Some(to)) if from.name == to.name => {
                if let Some(at) = self.layout.key.iter().position(|id| *id == to.id)
                    && from.r#type != to.r#type
                {
                    let keys = registry::keys_name(link, &self.id);
                    link.change_column(&keys, &key_column(at, from), &key_column(at, to)).await?;
                }
                match found(to).filter(|_| is_users) {
                    Some(own) if own.not_null == to.not_null => Ok(()),
                    Some(own) => {
                        link.change_column(
                            table,
                            own,
                            &Column { not_null: to.not_null, ..own.clone() },
                        )
                        .await
                    }
                    None => link.change_column(table, from, to).await,
                }
            }
            _ => Ok(()),
        }
    }

    pub async fn actual(&mut self) -> Result<Vec<Column>> {
        let columns = self.host.link().columns(self.name).await?;
        columns.ok_or_else(|| {
            self.fault("is gone; restore it, or remove its sinks and add them again")
        })
    }

    async fn has_row(&mut self, slot: &Slot, condition: &str) -> Result<bool> {
        let (table, column) = (self.words.table(self.name), self.words.name(&slot.column.name));
        let query = format!("SELECT 1 FROM {table} WHERE {column} {condition} LIMIT 1");
        Ok(!self.host.link().texts(&query).await?.is_empty())
    }

    pub fn owners(&mut self) -> Owners<'_> {
        Owners::new(self.host.link(), self.name, &self.layout)
    }

    /// Returns how many rows the last statement found.
    pub async fn change_rows(
        &mut self,
        statements: impl FnOnce(&Owners) -> Vec<String> + Send,
    ) -> Result<u64> {
        let (statements, mut found) = (statements(&self.owners()), 0);
        for statement in statements {
            found = self.host.link().change_rows(&statement).await?;
        }
        Ok(found)
    }

    async fn save_layout(&mut self) -> Result<()> {
        registry::save_layout(self.host.link(), self.name, &self.layout).await
    }

    pub fn fault(&self, rest: &str) -> Error {
        Error::stop(format!("the merged table {} {rest}", subject(self.name)))
    }
}
