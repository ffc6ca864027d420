//! `demo`: a lab of simulated drives in one process and a temporary home, which keeps itself busy.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use ssdrig_agent::daemon::Agent;
use ssdrig_agent::inventory::Inventory;
use ssdrig_coordinator::{Coordinator, Listen};
use ssdrig_model::plan::PlanSource;
use ssdrig_model::selector::Selector;
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::contact::{ContactFile, Whereabouts};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_sim_core::Model;
use tokio::time::sleep;

use crate::args::Demo;
use crate::client::{connect, no_coordinator};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};
use crate::signals::Interrupts;

const HOSTS: [(&str, &[&str]); 4] = [
    ("review-1", &["vertex3-120", "vertex2-60"]),
    ("review-2", &["vertex2-50", "mercury-pro"]),
    ("soak", &["textbook", "textbook", FLAKY]),
    ("spare", &["textbook"]),
];
const FLAKY: &str = "flaky";
const SPEED: f64 = 8.0;

/// Each is a plan, what shortens it, and its drive, which is given another whenever it is free.
const WORK: [(&str, u32, &str); 6] = [
    ("torture", 12, "vertex3-120"),
    ("four-corners", 6, "vertex2-60"),
    ("torture", 20, "vertex2-50"),
    ("power", 6, "mercury-pro"),
    ("power", 6, "vertex2-60"),
    ("four-corners", 6, "vertex2-50"),
];

pub async fn demo(Demo { http }: Demo, output: Output) -> Result<Exit, Failure> {
    let mut interrupts = Interrupts::catch();
    let folder = tempfile::Builder::new().prefix("ssdrig-demo-").tempdir().map_err(Failure::rig)?;
    let home = folder.path();
    let coordinator = Coordinator::bind(
        home,
        Listen {
            address: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
            http: Some(http),
            tls: false,
        },
    )
    .await?;
    let agents = HOSTS.iter().map(|(host, models)| {
        let inventory = Inventory::new(
            host.to_string(),
            models.iter().map(|name| model(name)).collect(),
            Some(SPEED),
        );
        async {
            Agent::new(home, inventory, Whereabouts::Home(ContactFile::in_home(home)))?
                .serve(std::future::pending())
                .await
        }
    });
    tokio::select! {
        served = coordinator.serve(interrupts.next()) => served?,
        served = try_join_all(agents) => drop(served.map_err(Failure::rig)?),
        Err(failure) = keep_busy(home, output) => return Err(failure),
    }
    // Its threads are still at work, and would put files in the folder while it was being emptied.
    let moved = home.with_extension("gone");
    std::fs::rename(home, &moved)
        .and_then(|()| std::fs::remove_dir_all(&moved))
        .map_err(Failure::rig)?;
    Ok(Exit::Passed)
}

fn model(name: &str) -> Model {
    let flaky = || {
        let text = Model::builtin_text("textbook")?.replacen("\"textbook\"", "\"flaky\"", 1);
        Model::parse(&(text + "\n[[fault]]\nkind = \"media-error\"\nat_s = 10\n")).ok()
    };
    Model::builtin(name).or_else(flaky).expect("the demo's models are sound")
}

async fn keep_busy(home: &Path, output: Output) -> Result<Infallible, Failure> {
    let connection = connect(&Whereabouts::Home(ContactFile::in_home(home)))
        .await?
        .ok_or_else(no_coordinator)?;
    let (mut lab, mut campaigns) = (connection.lab(), connection.campaigns());
    for (host, _) in HOSTS {
        while lab
            .drain_host(v1::DrainHostRequest { host: host.to_owned(), undo: host != "spare" })
            .await
            .is_err()
        {
            sleep(Duration::from_millis(50)).await;
        }
    }
    let soak = PlanSource::new("soak.toml", include_str!("soak.toml"));
    campaigns
        .apply_campaign(v1::ApplyCampaignRequest {
            text: include_str!("nightly.toml").to_owned(),
            plans: vec![(&soak).into()],
        })
        .await?;
    campaigns.start_campaign(v1::StartCampaignRequest { name: "nightly".to_owned() }).await?;
    submit(&connection, ("write-cliff", 1, "spare/textbook")).await?;
    for work in WORK {
        submit(&connection, work).await?;
    }

    let link = lab
        .create_dashboard_link(v1::CreateDashboardLinkRequest { host: inputs::host_name() })
        .await?
        .into_inner()
        .link;
    say(format_args!(
        "A lab of simulated drives is at work, until Ctrl-C. For the command line: export SSDRIG_HOME={}\n",
        home.display()
    ));
    output.answer(format!("{link}\n"), json!({"link": link, "home": home}))?;
    let mut work = WORK.into_iter().cycle();
    loop {
        sleep(Duration::from_secs(1)).await;
        let mut hosts = lab.list_hosts(v1::ListHostsRequest {}).await?.into_inner();
        while let Some(host) = hosts.message().await? {
            let is_free = |name: &str| {
                !host.drained
                    && !host.leases.contains_key(name)
                    && !host.reservations.contains_key(name)
            };
            for drive in host.drives.iter().filter(|it| is_free(&it.name)) {
                if let Some(next) = work.by_ref().take(WORK.len()).find(|it| it.2 == drive.name) {
                    submit(&connection, next).await?;
                }
            }
        }
    }
}

async fn submit(
    connection: &Connection,
    (plan, shorten, drive): (&str, u32, &str),
) -> Result<(), Failure> {
    let source = PlanSource { shorten, ..builtin::find(plan).expect("it is built in") };
    let select = v1::SelectorTerm::list(&Selector::parse(&format!("drive={drive}"))?);
    connection
        .runs()
        .submit_run(v1::SubmitRunRequest {
            plan: Some((&source).into()),
            select,
            ..Default::default()
        })
        .await?;
    Ok(())
}
