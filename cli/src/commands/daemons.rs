//! `coordinator` and `agent`: the two long-running commands.

use std::io;

use ssdrig_agent::config::Config;
use ssdrig_agent::daemon::{Agent, saved_token};
use ssdrig_agent::inventory::Inventory;
use ssdrig_coordinator::{Coordinator, Listen};

use crate::exit::{Exit, Failure};
use crate::signals::Interrupts;
use crate::{args, inputs};

pub async fn coordinator(args: args::Coordinator) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    let coordinator =
        Coordinator::bind(&home, Listen { address: args.listen, http: args.http, tls: args.tls })
            .await?;
    let mut interrupts = Interrupts::catch();
    coordinator
        .dashboard()
        .inspect(|at| tracing::info!(%at, "`ssdrig dashboard` prints a link to the dashboard"));
    tracing::info!(address = %coordinator.address, tls = coordinator.has_tls(), home = %home.display(), "listening");
    coordinator.serve(interrupts.next()).await?;
    Ok(Exit::Passed)
}

pub async fn agent(args: args::Agent) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    Config::in_home(&home)?;
    let models = args.sim.iter().map(|name| inputs::model(name)).collect::<Result<_, _>>()?;
    let inventory =
        Inventory::new(args.name.unwrap_or_else(inputs::host_name), models, args.sim_speed);
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::usage(error),
        _ => Failure::rig(format!("cannot use {}: {error}", home.display())),
    };
    let coordinator = inputs::coordinator(&home, &args.lab, saved_token(&home, &inventory.host))?;
    let agent = Agent::new(&home, inventory, coordinator).map_err(failed)?;
    agent.serve(Interrupts::catch().next()).await.map_err(failed)?;
    Ok(Exit::Passed)
}
