//! `coordinator` and `agent` start the lab's two daemons, which run until they get a signal.

use std::io;

use ssdrig_agent::daemon::{Agent, saved_token};
use ssdrig_agent::inventory::Inventory;
use ssdrig_coordinator::{Coordinator, ListenOptions};

use crate::args::{AgentArgs, CoordinatorArgs};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::signals::Interrupts;

pub async fn coordinator(args: CoordinatorArgs) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    let listen = ListenOptions { address: args.listen, http: args.http, tls: args.tls };
    let coordinator = Coordinator::bind(&home, listen).await?;

    // A script may send a signal as soon as it sees "listening", so signals are caught first.
    let mut interrupts = Interrupts::catch();
    if let Some(url) = coordinator.dashboard_url() {
        tracing::info!(at = %url, "`ssdrig dashboard` prints a link to the dashboard");
    }
    tracing::info!(
        address = %coordinator.address,
        tls = coordinator.has_tls(),
        home = %home.display(),
        "listening"
    );
    coordinator.serve(interrupts.next()).await?;
    Ok(Exit::Passed)
}

pub async fn agent(args: AgentArgs) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    // Reading the configuration now reports a mistake in it at once, and not at the first run.
    inputs::check_agent_config(&home)?;
    let models = args.sim.iter().map(|name| inputs::model(name)).collect::<Result<_, _>>()?;
    let host = args.name.unwrap_or_else(inputs::host_name);
    let coordinator =
        inputs::coordinator_with_saved_token(&home, &args.lab, saved_token(&home, &host))?;
    let inventory = Inventory::new(host, models, args.sim_speed).with_model_files(&args.sim);

    let to_failure = |error: io::Error| match error.kind() {
        // Another agent already has this name.
        io::ErrorKind::AlreadyExists => Failure::usage(error),
        _ => Failure::rig(format!("cannot use {}: {error}", home.display())),
    };
    let agent = Agent::new(&home, inventory, coordinator).map_err(to_failure)?;
    agent.serve(Interrupts::catch().next()).await.map_err(to_failure)?;
    Ok(Exit::Passed)
}
