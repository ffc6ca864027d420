//! A ready-made lab for the scenarios that read the dashboard, and the way to reach any home's
//! coordinator.

use ssdrig_proto::discovery::{ConnectionFile, ConnectionInfo};
use ssdrig_tests::web::get;
use ssdrig_tests::{Home, Process, column, eventually, home, list};

use crate::inputs::ENDLESS_PLAN;

/// Returns the address and the operator's token of the coordinator that is running in `home`.
pub fn read_connection_info(home: &Home) -> ConnectionInfo {
    ConnectionFile::in_home(&home.path("state")).read_if_running().unwrap().unwrap()
}

/// Starts the agent `name` in the home `machine`, for the coordinator of `lab`.
pub fn start_remote_agent(machine: &Home, name: &str, lab: &Home) -> Process {
    let info = read_connection_info(lab);
    let agent = machine.spawn_remote(&format!("agent --name {name}"), &info.address, &info.token);
    agent.await_stderr(" connected coordinator");
    agent
}

/// Waits until the lab's drives, in the order of `ssdrig drives`, have these `states`.
pub fn await_states(home: &Home, states: &[&str]) {
    eventually(&format!("{states:?}"), || {
        column(&home.json("drives")["drives"], "state") == states
    });
}

/// A running coordinator with a dashboard, and no agent yet. Its home has these files:
///
/// - `plan.toml`, a plan of one short write named `w`;
/// - `endless.toml`, a plan that writes until it is stopped;
/// - `faulty.toml`, a model of a drive that is lost at its first command.
pub struct TestLab {
    /// The coordinator is declared before the home so that it is dropped first, while its log is
    /// still there.
    coordinator: Process,
    pub home: Home,
    /// The dashboard's `http://HOST:PORT`.
    pub origin: String,
    viewer_token: String,
}

impl TestLab {
    pub fn start() -> Self {
        let home = home!();
        let model = home.run("models textbook", 0).stdout.replace("\"textbook\"", "\"faulty\"");
        home.write("faulty.toml", format!("fault = [{{ kind = 'lost', at_s = 0 }}]\n{model}"));
        home.write("endless.toml", ENDLESS_PLAN);
        home.write_plan(&["name = 'w', do = 'sequential-write', bytes = '4MiB'"]);

        let (coordinator, origin) = home.start_coordinator_with_dashboard();
        let viewer_token = home.create_token("create dana --role viewer");
        Self { home, origin, viewer_token, coordinator }
    }

    /// Fetches the dashboard's page at `path`.
    pub fn page(&self, path: &str) -> String {
        get(&format!("{}{path}", self.origin), &self.viewer_token)
    }

    /// Asserts that the main content of the dashboard's page at `path` has `words` in it.
    #[track_caller]
    pub fn assert_shows(&self, path: &str, words: &str) {
        let page = self.page(path);
        let body = page.split("<main").nth(1).unwrap();
        assert!(body.contains(words), "no \"{words}\" in {path}: {body}");
    }

    /// Adds a host that has this many `drives`, and has gone offline.
    pub fn add_offline_host(&self, name: &str, drives: usize) {
        drop(self.home.start_agent(&format!("--name {name} {}", "--sim textbook ".repeat(drives))));
        eventually("the host to be offline", || {
            let agents = self.home.json("agents");
            let host = list(&agents["agents"]).iter().find(|agent| agent["host"] == name);
            host.is_some_and(|agent| agent["online"] == false)
        });
    }

    /// Applies the campaign `nightly`, which runs `plan.toml` on every drive. `extra_toml` ends the
    /// campaign's file, so it can add keys to that plan's table, or add another plan.
    pub fn apply_campaign(&self, finish_by: &str, extra_toml: &str) {
        let text = format!(
            "name = 'nightly'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\n\
             simulated = true\nfinish_by = '{finish_by}'\n\
             [[plan]]\nname = 'plan.toml'\n{extra_toml}"
        );
        self.home.write("nightly.toml", text);
        self.home.run("campaign apply nightly.toml", 0);
    }

    /// Kills the coordinator, and starts another in the same home.
    pub fn restart_coordinator(self) -> Self {
        drop(self.coordinator);
        let (coordinator, origin) = self.home.start_coordinator_with_dashboard();
        Self { coordinator, origin, ..self }
    }
}
