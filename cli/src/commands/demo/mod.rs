//! `demo` runs a whole lab of simulated drives in one process, and keeps the lab's state in a
//! temporary home folder. It keeps submitting runs, so that the dashboard always has something to
//! show.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use ssdrig_agent::daemon::Agent;
use ssdrig_agent::inventory::Inventory;
use ssdrig_coordinator::{Coordinator, ListenOptions};
use ssdrig_model::plan::PlanSource;
use ssdrig_model::selector::Selector;
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_sim_core::Model;
use tokio::time::sleep;

use crate::args::DemoArgs;
use crate::client::{no_coordinator, try_connect};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::signals::Interrupts;
use crate::{inputs, stderr};

/// The name of each host, and the simulator models of its drives.
const HOSTS: [(&str, &[&str]); 4] = [
    ("review-1", &["vertex3-120", "vertex2-60"]),
    ("review-2", &["vertex2-50", "mercury-pro"]),
    ("soak", &["textbook", "textbook", FLAKY_MODEL]),
    (DRAINED_HOST, &["textbook"]),
];

/// This host is drained (no new run may start on it), so that the dashboard shows a run that is
/// stuck in the queue.
const DRAINED_HOST: &str = "spare";

/// A drive of this simulator model gets a media error, so that the dashboard shows a failure.
const FLAKY_MODEL: &str = "flaky";

/// The simulated drives run at this multiple of real time.
const SIM_SPEED: f64 = 8.0;

/// A run that the demo submits.
struct DemoRun {
    /// The name of a built-in plan.
    plan: &'static str,
    /// The plan's durations are divided by this.
    shorten: u32,
    drive: &'static str,
}

const STUCK_RUN: DemoRun = DemoRun { plan: "write-cliff", shorten: 1, drive: "spare/textbook" };

/// Whenever a drive is free, it gets the next of these runs that names it.
const REPEATING_RUNS: [DemoRun; 6] = [
    DemoRun { plan: "torture", shorten: 12, drive: "vertex3-120" },
    DemoRun { plan: "four-corners", shorten: 6, drive: "vertex2-60" },
    DemoRun { plan: "torture", shorten: 20, drive: "vertex2-50" },
    DemoRun { plan: "power", shorten: 6, drive: "mercury-pro" },
    DemoRun { plan: "power", shorten: 6, drive: "vertex2-60" },
    DemoRun { plan: "four-corners", shorten: 6, drive: "vertex2-50" },
];

pub async fn demo(args: DemoArgs, output: Output) -> Result<Exit, Failure> {
    let mut interrupts = Interrupts::catch();
    let folder = tempfile::Builder::new().prefix("ssdrig-demo-").tempdir().map_err(Failure::rig)?;
    let home = folder.path();
    let any_local_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let listen = ListenOptions { address: any_local_port, http: Some(args.http), tls: false };
    let coordinator = Coordinator::bind(home, listen).await?;

    let agents = HOSTS.map(|(host, model_names)| serve_agent(home, host, model_names));
    tokio::select! {
        served = coordinator.serve(interrupts.next()) => served?,
        served = try_join_all(agents) => drop(served.map_err(Failure::rig)?),
        Err(failure) = operate_lab(home, output) => return Err(failure),
    }

    // The lab's threads are still running, and would create files in the home while it was being
    // deleted. So the home is renamed first, which stops the threads from finding it.
    let renamed = home.with_extension("gone");
    std::fs::rename(home, &renamed).map_err(Failure::rig)?;
    std::fs::remove_dir_all(&renamed).map_err(Failure::rig)?;
    Ok(Exit::Passed)
}

async fn serve_agent(home: &Path, host: &str, model_names: &[&str]) -> io::Result<()> {
    let models = model_names.iter().map(|name| model(name)).collect();
    let inventory = Inventory::new(host.to_owned(), models, Some(SIM_SPEED));
    let agent = Agent::new(home, inventory, inputs::home_coordinator(home))?;
    agent.serve(std::future::pending()).await
}

fn model(name: &str) -> Model {
    if name != FLAKY_MODEL {
        return Model::builtin(name).expect("the demo's other models are built in");
    }
    let textbook = Model::builtin_text("textbook").expect("`textbook` is built in");
    let mut text = textbook.replacen("\"textbook\"", &format!("\"{FLAKY_MODEL}\""), 1);
    text += "\n[[fault]]\nkind = \"media-error\"\nat_s = 10\n";
    Model::parse(&text).expect("the flaky model is valid")
}

/// Gives the lab its first work, prints the link to its dashboard, and then keeps it busy.
async fn operate_lab(home: &Path, output: Output) -> Result<Infallible, Failure> {
    let coordinator = inputs::home_coordinator(home);
    let connection = try_connect(&coordinator).await?.ok_or_else(no_coordinator)?;
    wait_for_hosts_and_drain_one(&connection).await;
    start_campaign(&connection).await?;
    submit(&connection, &STUCK_RUN).await?;
    for run in &REPEATING_RUNS {
        submit(&connection, run).await?;
    }

    let request = v1::CreateDashboardLinkRequest { host: inputs::host_name() };
    let link = connection.lab().create_dashboard_link(request).await?.into_inner().link;
    let role = v1::Role::Operator.into();
    let request = v1::CreateTokenRequest { name: "demo".to_owned(), role, ..Default::default() };
    let token = connection.lab().create_token(request).await?.into_inner().token;
    stderr::line(format_args!(
        "A lab of simulated drives is running, until you press Ctrl-C. To use it from the command \
         line: export SSDRIG_HOME={}\nTo act from the dashboard, sign in with this token: {}\n",
        home.display(),
        token
    ));
    output.print(format!("{link}\n"), json!({"link": link, "home": home}))?;
    keep_drives_busy(&connection).await
}

async fn wait_for_hosts_and_drain_one(connection: &Connection) {
    for (host, _) in HOSTS {
        // The call fails until the host's agent has connected, so repeating it waits for the agent.
        // For all but the drained host, the call changes nothing.
        let request = v1::DrainHostRequest { host: host.to_owned(), undo: host != DRAINED_HOST };
        while connection.lab().drain_host(request.clone()).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn start_campaign(connection: &Connection) -> Result<(), Failure> {
    let soak_plan = PlanSource::new("soak.toml", include_str!("soak.toml"));
    let apply = v1::ApplyCampaignRequest {
        text: include_str!("nightly.toml").to_owned(),
        plans: vec![(&soak_plan).into()],
    };
    connection.campaigns().apply_campaign(apply).await?;
    let start = v1::StartCampaignRequest { name: "nightly".to_owned() };
    connection.campaigns().start_campaign(start).await?;
    Ok(())
}

async fn keep_drives_busy(connection: &Connection) -> Result<Infallible, Failure> {
    let mut upcoming_runs = REPEATING_RUNS.iter().cycle();
    loop {
        sleep(Duration::from_secs(1)).await;
        let mut hosts = connection.lab().list_hosts(v1::ListHostsRequest {}).await?.into_inner();
        while let Some(host) = hosts.message().await? {
            for drive in &host.drives {
                let is_free = !host.drained
                    && !host.leases.contains_key(&drive.name)
                    && !host.reservations.contains_key(&drive.name);
                if !is_free {
                    continue;
                }
                // Some drives have no repeating run, so the search stops after one whole cycle.
                let mut one_cycle = upcoming_runs.by_ref().take(REPEATING_RUNS.len());
                if let Some(run) = one_cycle.find(|run| run.drive == drive.name) {
                    submit(connection, run).await?;
                }
            }
        }
    }
}

async fn submit(connection: &Connection, run: &DemoRun) -> Result<(), Failure> {
    let mut source = builtin::find(run.plan).expect("the demo's plans are built in");
    source.shorten = run.shorten;
    let selector = Selector::parse(&format!("drive={}", run.drive))?;
    let request = v1::SubmitRunRequest {
        plan: Some((&source).into()),
        select: v1::SelectorTerm::from_selector(&selector),
        ..Default::default()
    };
    connection.runs().submit_run(request).await?;
    Ok(())
}
