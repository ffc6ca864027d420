//! The `fleet` benchmark: one coordinator under the load of thousands of busy agents.
//!
//! Once every drive is giving samples, the benchmark submits runs at a steady rate for two minutes.
//! It then kills the coordinator, and times how long the agents take to reconnect to a new one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ssdrig_model::fixtures::source;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::selector::Selector;
use ssdrig_proto::discovery::{ConnectionFile, ConnectionInfo};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Home, Process, home};
use tokio::time::{sleep, sleep_until};

use crate::agent::{DRIVES_PER_AGENT, FleetProgress, LoadAgent};
use crate::meters::{cpu_seconds, peak_mib, time_dashboard_pages};
use crate::store::open_store;

/// How long the drives give samples before the measurement starts.
const WARM_UP: Duration = Duration::from_secs(10);
/// How long the measurement lasts. In this time, every bay's samples are moved from the store's log
/// to the bay's file twice.
const WINDOW: Duration = Duration::from_secs(120);
const SUBMISSIONS_PER_WINDOW: u32 = 600;

/// What the coordinator did and used during the [`WINDOW`].
struct LoadFigures {
    samples_stored_per_s: f64,
    /// The largest backlog of samples, as the time that the drives take to make that many.
    max_backlog_s: f64,
    cores: f64,
    peak_mib: u64,
    median_submission_ms: f64,
    p99_submission_ms: f64,
}

/// Runs the benchmark with `agent_count` agents, and prints its table.
pub async fn measure(agent_count: u64) {
    let home = home!();
    let progress = Arc::new(FleetProgress::default());
    let samples = simulated_samples();
    let coordinator = start_tls_coordinator(&home, "127.0.0.1:0");
    let connection_info =
        ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap();
    let operator = Connection::open(&connection_info).await.unwrap();

    for number in 0..agent_count {
        let host = format!("rig{number}");
        let token = create_agent_token(&operator, &host).await;
        let connection_info = ConnectionInfo { token, ..connection_info.clone() };
        let agent =
            LoadAgent::new(host, connection_info, Arc::clone(&progress), Arc::clone(&samples));
        // Multiplying by a prime spreads the agents evenly over the second.
        tokio::spawn(agent.run(Duration::from_millis(number * 7919 % 1000)));
    }
    await_sessions(&progress, agent_count).await;

    for number in 0..agent_count {
        time_submission(&operator, &format!("host=rig{number}"), "'all'").await;
    }
    progress.is_sampling.store(true, Relaxed);
    sleep(WARM_UP).await;

    let load = measure_load(&coordinator, &operator, &progress, agent_count).await;
    load.print_preview();
    let pages = tokio::task::block_in_place(|| {
        time_dashboard_pages(
            &home,
            &[
                "/",
                "/hosts",
                "/queue",
                "/host?name=rig1",
                "/drive?address=rig1/bay1",
                "/runs/1",
                "/search?words=absent",
                "/metrics",
            ],
        )
    });

    let sessions_before_kill = progress.sessions_opened.load(Relaxed);
    let killed_at = Instant::now();
    drop(coordinator);
    let coordinator = start_tls_coordinator(&home, &connection_info.address);
    await_sessions(&progress, sessions_before_kill + agent_count).await;
    let reconnect_s = killed_at.elapsed().as_secs_f64();

    // A command recovers the store from the second kill, and closes it, before its size is taken.
    drop(coordinator);
    home.run("runs --limit 1", 0);
    let store_bytes = disk_bytes(&home.path("state/store"));
    let bytes_per_sample = store_bytes as f64 / progress.samples_stored.load(Relaxed) as f64;

    load.print_table(agent_count, reconnect_s, bytes_per_sample);
    println!("\n{pages}\n");
}

/// Submits runs at a steady rate for the [`WINDOW`], and measures the coordinator meanwhile.
async fn measure_load(
    coordinator: &Process,
    operator: &Connection,
    progress: &FleetProgress,
    agent_count: u64,
) -> LoadFigures {
    let began = Instant::now();
    let cpu_seconds_before = cpu_seconds(coordinator);
    let samples_stored_before = progress.samples_stored.load(Relaxed);

    let mut submission_times = Vec::new();
    let mut max_backlog = 0;
    for number in 1..=SUBMISSIONS_PER_WINDOW {
        // Half of the runs may use any drive in the lab, and half name one host.
        let select = if number % 2 == 0 {
            "host=*".to_owned()
        } else {
            format!("host=rig{}", u64::from(number) % agent_count)
        };
        submission_times.push(time_submission(operator, &select, "1").await);

        let made = progress.samples_made.load(Relaxed);
        let backlog = made.saturating_sub(progress.samples_stored.load(Relaxed));
        max_backlog = max_backlog.max(backlog);

        sleep_until((began + WINDOW * number / SUBMISSIONS_PER_WINDOW).into()).await;
        if began.elapsed() > WINDOW {
            break;
        }
    }

    let seconds = began.elapsed().as_secs_f64();
    let cores = (cpu_seconds(coordinator) - cpu_seconds_before) / seconds;
    let samples_stored = progress.samples_stored.load(Relaxed) - samples_stored_before;
    let peak_mib = peak_mib(coordinator);

    submission_times.sort_unstable();
    let percentile_ms = |percent: usize| {
        submission_times[submission_times.len() * percent / 100].as_secs_f64() * 1e3
    };
    LoadFigures {
        samples_stored_per_s: samples_stored as f64 / seconds,
        max_backlog_s: max_backlog as f64 / (agent_count * DRIVES_PER_AGENT) as f64,
        cores,
        peak_mib,
        median_submission_ms: percentile_ms(50),
        p99_submission_ms: percentile_ms(99),
    }
}

impl LoadFigures {
    /// Prints the figures to standard error, without waiting for the rest of the benchmark.
    fn print_preview(&self) {
        eprintln!(
            "{:.0} samples a second, {:.1} s behind, {:.2} cores, {} MiB, {:.0} and {:.0} ms; \
             now the pages and a restart",
            self.samples_stored_per_s,
            self.max_backlog_s,
            self.cores,
            self.peak_mib,
            self.median_submission_ms,
            self.p99_submission_ms,
        );
    }

    fn print_table(&self, agent_count: u64, reconnect_s: f64, bytes_per_sample: f64) {
        println!(
            "| agents | samples stored a second | largest backlog, s | cores | peak MiB \
             | submission, median ms | p99 | all back after a kill, s | bytes a sample |"
        );
        println!("|{}", "---:|".repeat(9));
        println!(
            "| {agent_count} | {:.0} | {:.1} | {:.2} | {} | {:.0} | {:.0} | {reconnect_s:.1} \
             | {bytes_per_sample:.0} |",
            self.samples_stored_per_s,
            self.max_backlog_s,
            self.cores,
            self.peak_mib,
            self.median_submission_ms,
            self.p99_submission_ms,
        );
    }
}

/// Returns 100 samples from a simulated drive, so that the agents send realistic numbers.
fn simulated_samples() -> Arc<[Sample]> {
    let home = home!();
    home.write_plan(&["do = 'random-write', queue_depth = 32, duration = '100s'"]);
    home.run("run plan.toml --sim textbook", 0);

    let store = open_store(&home);
    let (samples, _) = store.samples(RunId(1)).unwrap();
    samples.map(Result::unwrap).map(|(_cell, sample)| sample).collect()
}

fn start_tls_coordinator(home: &Home, address: &str) -> Process {
    let coordinator =
        home.spawn(&format!("coordinator --tls --listen {address} --http 127.0.0.1:0"));
    coordinator.await_stderr("listening");
    coordinator
}

async fn create_agent_token(operator: &Connection, host: &str) -> String {
    let request = v1::CreateAgentTokenRequest { host: host.to_owned() };
    operator.lab().create_agent_token(request).await.unwrap().into_inner().token
}

/// Waits until the agents have opened `count` sessions in all.
async fn await_sessions(progress: &FleetProgress, count: u64) {
    while progress.sessions_opened.load(Relaxed) < count {
        sleep(Duration::from_millis(20)).await;
    }
}

/// Submits a day-long run on `count` of the drives that match `select`. Returns how long the
/// coordinator took to reply.
async fn time_submission(operator: &Connection, select: &str, count: &str) -> Duration {
    let plan = source(&format!(
        "target.count = {count}\nstep = [{{ do = 'random-write', duration = '1d' }}]"
    ));
    let request = v1::SubmitRunRequest {
        plan: Some((&plan).into()),
        select: v1::SelectorTerm::from_selector(&Selector::parse(select).unwrap()),
        ..Default::default()
    };

    let began = Instant::now();
    operator.runs().submit_run(request).await.unwrap();
    began.elapsed()
}
