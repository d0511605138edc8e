//! What an engine implements to keep tables. All of it happens in the open transaction of its link.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Basis, Inventory, KeptTable, Routes, RowWriter};
use crate::sink::{Delivery, Progress};
use crate::v1::TableName;
use crate::{Result, Table};

/// The life of a table in the target: it is met, changed, emptied and dropped.
#[async_trait]
pub(crate) trait Keeper: Copier {
    /// A table of the target, matched to one schema of the source.
    type Target: Send + Sync;
    type Link: RowWriter<Target = Self::Target>;

    fn link(&mut self) -> &mut Self::Link;

    fn inventory(&self) -> &Inventory<Self::Target>;

    fn inventory_mut(&mut self) -> &mut Inventory<Self::Target>;

    /// The calls that follow are for this change, and every earlier one has been written.
    async fn turn_to(&mut self, delivery: &Delivery) -> Result<()>;

    /// Shows a change of a whole table with those that follow it, in case some are best made together.
    /// Each is then given as usual.
    async fn look_ahead(&mut self, _deliveries: &[Delivery]) -> Result<()> {
        Ok(())
    }

    /// Makes the tables that rows are written to fit the schema. If none is kept yet, it takes the
    /// user's or makes one.
    async fn follow(&mut self, table: &Table, basis: Basis<'_>) -> Result<KeptTable>;

    /// Gives the table its new name, if it is kept, and leaves its shape.
    async fn follow_name(&mut self, table: &Table) -> Result<()>;

    /// For writing rows of `table` to the target's table `name`.
    async fn target(&mut self, table: &Arc<Table>, name: &TableName) -> Result<Self::Target>;

    async fn truncate(&mut self, table: &Table) -> Result<()>;

    async fn drop_table(&mut self, table: &Table) -> Result<()>;

    async fn commit(&mut self, progress: &Progress) -> Result<()>;

    /// Gets all ready for rows of this schema.
    async fn prepare(&mut self, table: &Arc<Table>) -> Result<Routes<Self::Target>> {
        let mut routes = Vec::new();
        for (name, state) in self.follow(table, Basis::Unannounced).await?.written() {
            routes.push((Arc::new(self.target(table, &name).await?), state));
        }
        let routes: Routes<Self::Target> = routes.into();
        self.inventory_mut().set_routes(table, routes.clone());
        Ok(routes)
    }

    async fn alter(&mut self, previous: &Table, table: &Table, rewrites_rows: bool) -> Result<()> {
        // A table of the user's that no row has reached yet is still as it was before.
        if self.inventory().get(table).is_none() {
            self.follow(previous, Basis::Unannounced).await?;
        }
        if rewrites_rows {
            // The old rows keep their shape, until the copy that follows replaces both.
            return self.follow_name(table).await;
        }
        self.follow(table, Basis::Announced(previous)).await.map(drop)
    }
}

/// Copies of a table's rows. One into a table that has rows goes to a staging table, as do the changes
/// that come meanwhile, so that readers have the old rows until it ends.
#[async_trait]
pub(crate) trait Copier: Send {
    async fn begin_copy(&mut self, table: &Table) -> Result<()>;

    async fn end_copy(&mut self, table: &Arc<Table>) -> Result<()>;

    /// No copy is under way, so a seek has skipped the end of any that seems to be.
    async fn give_up_copies(&mut self) -> Result<()>;

    /// Changes may be missing or repeated from here on. It needs no [`Keeper::turn_to`].
    async fn jump(&mut self) -> Result<()>;
}
