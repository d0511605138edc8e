//! What the engine-neutral session asks of PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;

use super::link::Link;
use super::tables::{Routes, Tables};
use super::target::Target;
use crate::sink::{Delivery, Progress};
use crate::sql_sink::Keeper;
use crate::{Result, Table};

#[async_trait]
impl Keeper for Tables {
    type Target = Target;
    type Link = Link;

    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn ready(&self, table: &Table) -> Option<Routes> {
        Tables::ready(self, table)
    }

    async fn prepare(&mut self, table: &Arc<Table>) -> Result<Routes> {
        Tables::prepare(self, table).await
    }

    async fn alter(&mut self, previous: &Table, table: &Table, rewrites_rows: bool) -> Result<()> {
        Tables::alter(self, previous, table, rewrites_rows).await
    }

    async fn truncate(&mut self, table: &Table) -> Result<()> {
        Tables::truncate(self, table).await
    }

    async fn drop_table(&mut self, table: &Table) -> Result<()> {
        Tables::drop_table(self, table).await
    }

    async fn begin_copy(&mut self, table: &Table) -> Result<()> {
        Tables::begin_copy(self, table).await
    }

    async fn end_copy(&mut self, table: &Arc<Table>) -> Result<()> {
        Tables::end_copy(self, table).await
    }

    async fn give_up_copies(&mut self) -> Result<()> {
        Tables::give_up_copies(self).await
    }

    async fn turn_to(&mut self, _: &Delivery) -> Result<()> {
        self.link.begin().await
    }

    async fn jump(&mut self) -> Result<()> {
        self.link.begin().await?;
        Tables::jump(self).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.link.begin().await?;
        self.owner.hold.commit(&mut self.link, progress).await
    }
}
