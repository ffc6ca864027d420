//! Many agents, each with its own connection, token and production `Session`, and eight drives that each
//! give a sample a second. All of them live on one thread of this process.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use ssdrig_agent::session::{Action, Input, Session};
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::fixtures::{drive, source};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::measurement::Sample;
use ssdrig_model::selector::Selector;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_proto::contact::{Contact, ContactFile};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Process, home};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

const DRIVES: u64 = 8;
const SUBMISSIONS: u32 = 600;
/// Long enough for every bay's samples to be filed twice.
const WINDOW: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Counts {
    sessions: AtomicU64,
    made: AtomicU64,
    stored: AtomicU64,
    /// Drives give no samples until all have their runs.
    has_begun: AtomicBool,
}

struct Agent {
    host: String,
    contact: Contact,
    session: Session,
    /// How many samples each part has made, and how many of them are stored.
    parts: HashMap<PartId, (u64, u64)>,
    counts: Arc<Counts>,
    /// Those of a simulated drive, which it goes round.
    samples: Arc<[Sample]>,
}

impl Agent {
    /// It backs off as a real one does.
    async fn serve(mut self, phase: Duration) {
        sleep(phase).await;
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        let mut delay = Duration::from_millis(100);
        for serial in 0.. {
            let _ = self.talk(serial, &mut ticks, &mut delay).await;
            self.session.handle(Input::Disconnected);
            sleep(delay.mul_f64(0.5 + phase.as_secs_f64() / 2.0)).await;
            delay = (delay * 2).min(Duration::from_secs(5));
        }
    }

    fn sample(&mut self) -> Vec<Input> {
        let sample = |(part, (made, _)): (&PartId, &mut (u64, u64))| {
            *made += 1;
            self.counts.made.fetch_add(1, Relaxed);
            Input::Spooled { part: *part, count: *made, ended: false }
        };
        self.parts.iter_mut().filter(|_| self.counts.has_begun.load(Relaxed)).map(sample).collect()
    }

    fn receive(&mut self, message: ToAgent) -> Input {
        if let ToAgent::Acknowledge { part, count } = message {
            let before = std::mem::replace(&mut self.parts.get_mut(&part).unwrap().1, count);
            self.counts.stored.fetch_add(count - before, Relaxed);
        }
        Input::Received(message)
    }

    async fn talk(
        &mut self,
        serial: u64,
        ticks: &mut tokio::time::Interval,
        delay: &mut Duration,
    ) -> Result<(), Status> {
        let mut client = Connection::open(&self.contact).await?.agents();
        let (outbox, messages) = mpsc::unbounded_channel();
        let drives = (1..=DRIVES).map(|bay| drive(&format!("bay{bay}"))).collect();
        let hello = Hello {
            host: self.host.clone(),
            agent_id: "1".into(),
            serial,
            drives,
            parts: self.session.parts(),
            ..Hello::default()
        };
        let send = |message| drop(outbox.send(v1::OpenSessionRequest::from(&message)));
        send(FromAgent::Hello(hello));
        let mut inbox =
            client.open_session(UnboundedReceiverStream::new(messages)).await?.into_inner();
        self.counts.sessions.fetch_add(1, Relaxed);
        *delay = Duration::from_millis(100);
        let mut inputs = vec![Input::Connected];
        loop {
            for action in
                Vec::from_iter(inputs.into_iter().flat_map(|input| self.session.handle(input)))
            {
                match action {
                    Action::Start(assignment, _) => _ = self.parts.insert(assignment.part, (0, 0)),
                    Action::Send { part, numbers } => {
                        let sample = |second: u64| Sample {
                            end: Duration::from_secs(second + 1),
                            ..self.samples[second as usize % self.samples.len()]
                        };
                        let entry = |second| Entry {
                            part: part.index,
                            event: Event::Sampled(
                                Cell { bay: part.index, step: 0, attempt: 1 },
                                sample(second),
                            ),
                        };
                        send(FromAgent::Events {
                            part,
                            first: numbers.start,
                            entries: numbers.map(entry).collect(),
                        });
                    }
                    other => panic!("{other:?}"),
                }
            }
            inputs = tokio::select! {
                _ = ticks.tick() => self.sample(),
                message = inbox.message() => {
                    vec![self.receive(message?.ok_or(Status::unavailable("it hung up"))?.try_into()?)]
                }
            };
        }
    }
}

fn cpu_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// It is 0 once the process has ended.
pub fn peak_mib(process: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
        })
        .unwrap_or(0)
        >> 10
}

async fn submit(connection: &Connection, select: &str, count: &str) -> Duration {
    let plan = source(&format!(
        "target.count = {count}\nstep = [{{ do = 'random-write', duration = '1d' }}]"
    ));
    let request = v1::SubmitRunRequest {
        plan: Some((&plan).into()),
        select: v1::SelectorTerm::list(&Selector::parse(select).unwrap()),
        ..Default::default()
    };
    let began = Instant::now();
    connection.runs().submit_run(request).await.unwrap();
    began.elapsed()
}

fn simulated_samples() -> Arc<[Sample]> {
    let home = home!();
    home.plan(&["do = 'random-write', queue_depth = 32, duration = '100s'"]);
    home.run("run plan.toml --sim textbook", 0);
    let store = crate::store::open(&home);
    store.samples(RunId(1)).unwrap().0.map(|it| it.unwrap().1).collect()
}

pub async fn measure(agents: u64) {
    let (home, counts) = (home!(), Arc::new(Counts::default()));
    let samples = simulated_samples();
    let start = |address: &str| {
        let coordinator =
            home.spawn(&format!("coordinator --tls --listen {address} --http 127.0.0.1:0"));
        coordinator.says("listening");
        coordinator
    };
    let coordinator = start("127.0.0.1:0");
    let contact = ContactFile::in_home(&home.path("state")).last().unwrap();
    let operator = Connection::open(&contact).await.unwrap();
    for number in 0..agents {
        let host = format!("rig{number}");
        let token = operator
            .lab()
            .create_agent_token(v1::CreateAgentTokenRequest { host: host.clone() })
            .await
            .unwrap()
            .into_inner()
            .token;
        let agent = Agent {
            host,
            contact: Contact { token, ..contact.clone() },
            session: Session::default(),
            parts: HashMap::new(),
            counts: Arc::clone(&counts),
            samples: Arc::clone(&samples),
        };
        tokio::spawn(agent.serve(Duration::from_millis(number * 7919 % 1000)));
    }
    let await_sessions = async |count| {
        while counts.sessions.load(Relaxed) < count {
            sleep(Duration::from_millis(20)).await;
        }
    };
    await_sessions(agents).await;
    for number in 0..agents {
        submit(&operator, &format!("host=rig{number}"), "'all'").await;
    }
    counts.has_begun.store(true, Relaxed);
    sleep(Duration::from_secs(10)).await;

    let began = Instant::now();
    let cpu = cpu_seconds(&coordinator);
    let stored = counts.stored.load(Relaxed);
    let (mut waits, mut most_waiting) = (Vec::new(), 0);
    for number in 1..=SUBMISSIONS {
        waits.push(
            submit(
                &operator,
                &if number % 2 == 0 {
                    "host=*".to_owned()
                } else {
                    format!("host=rig{}", u64::from(number) % agents)
                },
                "1",
            )
            .await,
        );
        most_waiting =
            most_waiting.max(counts.made.load(Relaxed).saturating_sub(counts.stored.load(Relaxed)));
        tokio::time::sleep_until((began + WINDOW * number / SUBMISSIONS).into()).await;
        if began.elapsed() > WINDOW {
            break;
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    let cores = (cpu_seconds(&coordinator) - cpu) / seconds;
    let rate = (counts.stored.load(Relaxed) - stored) as f64 / seconds;
    let backlog = most_waiting as f64 / (agents * DRIVES) as f64;
    let mib = peak_mib(&coordinator);
    waits.sort_unstable();
    let [median, p99] =
        [50, 99].map(|percent| waits[waits.len() * percent / 100].as_secs_f64() * 1e3);

    eprintln!(
        "{rate:.0} samples a second, {backlog:.1} s behind, {cores:.2} cores, {mib} MiB, {median:.0} and {p99:.0} ms; now the pages and a restart"
    );
    let pages =
        tokio::task::block_in_place(|| crate::pages(&home, &["/", "/hosts", "/queue", "/metrics"]));
    let (sessions, killed) = (counts.sessions.load(Relaxed), Instant::now());
    drop(coordinator);
    let coordinator = start(&contact.address);
    await_sessions(sessions + agents).await;
    let back = killed.elapsed().as_secs_f64();
    drop(coordinator);
    home.run("runs --limit 1", 0);
    let per_sample =
        disk_bytes(&home.path("state/store")) as f64 / counts.stored.load(Relaxed) as f64;
    println!(
        "| agents | samples stored a second | most behind, s | cores | peak MiB | submission, median ms | p99 | all back after a kill, s | bytes a sample |\n|{}",
        "---:|".repeat(9)
    );
    println!(
        "| {agents} | {rate:.0} | {backlog:.1} | {cores:.2} | {mib} | {median:.0} | {p99:.0} | {back:.1} | {per_sample:.0} |\n\n{pages}\n"
    );
}
