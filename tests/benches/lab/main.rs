//! The coordinator at scale, as its own process, over real gRPC and sled. Name `fleet`, `store`, `long`
//! or `wide` to run just that. `AGENTS` and `RUNS` set their sizes.

mod fleet;
mod reads;
mod store;

use std::time::Instant;

use ssdrig_proto::contact::ContactFile;
use ssdrig_tests::{Home, web};

fn size(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |it| it.parse().unwrap())
}

/// The median time that each of the dashboard's pages takes.
fn pages(home: &Home, paths: &[&str]) -> String {
    let origin = home.link().replace("127.0.0.1", "localhost");
    let contact = ContactFile::in_home(&home.path("state")).last().unwrap();
    let client = web::client(std::fs::read(home.path("state/certificate.pem")).ok().as_deref());
    let time = |path: &str| {
        let began = Instant::now();
        let request = client.get(format!("{}{path}", origin.split("/sign-in").next().unwrap()));
        let reply =
            request.header("authorization", format!("Bearer {}", contact.token)).call().unwrap();
        assert_eq!(reply.status(), 200);
        reply.into_body().into_with_config().read_to_vec().unwrap();
        began.elapsed().as_millis()
    };
    let median = |path: &&str| {
        let mut all = [(); 7].map(|()| time(path));
        all.sort_unstable();
        format!("`{path}` {} ms", all[3])
    };
    Vec::from_iter(paths.iter().map(median)).join(", ")
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let wanted = |name: &str| words.is_empty() || words.iter().any(|it| it == name);
    if wanted("fleet") {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap()
            .block_on(fleet::measure(size("AGENTS", 5000)));
    }
    if wanted("long") {
        reads::measure_long();
    }
    if wanted("wide") {
        reads::measure_wide();
    }
    if wanted("store") {
        store::measure(size("RUNS", 100_000));
    }
}
