//! The flags that say how an operation on a pipeline is carried out.

use std::time::Duration;

use clap::Args;

use crate::parse;
use crate::terminal::Consent;

#[derive(Args, Clone, Copy)]
pub struct Patience {
    /// How long to wait for the tasks and their databases
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, default_value = "60s")]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Removal {
    /// Go on with a removal even if a database cannot be cleaned up, and name what is left there
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub patience: Patience,
}
