//! The coordinator at scale, as its own process, over real gRPC and sled. Name `fleet` or `store` to run
//! just that. `AGENTS` and `RUNS` set their sizes.

mod fleet;
mod store;

fn size(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |it| it.parse().unwrap())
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
            .block_on(fleet::measure(size("AGENTS", 1000)));
    }
    if wanted("store") {
        store::measure(size("RUNS", 100_000));
    }
}
