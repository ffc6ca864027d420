//! The agent daemon. It offers this machine's drives to a coordinator, and runs the parts that it
//! is given. A *part* is one agent's share of a run. If the coordinator is unreachable, the parts
//! carry on, and their results wait in local files called *spools*.
//!
//! | module | its job |
//! |---|---|
//! | [`event_loop`] | feeds the [`Session`](crate::session::Session), and carries out its actions |
//! | [`uplink`] | keeps a gRPC stream to the coordinator open |
//! | [`connector`] | finds the coordinator's address, and the agent's token |
//! | [`parts`] | owns each part's spool, and starts and stops the part |
//! | [`part_thread`] | runs one part, and spools its events |
//! | [`trace_fetcher`] | downloads the traces that a part replays |
//! | [`drive_calls`] | answers requests for a drive's health, labels and release |
//! | [`disowned`] | delivers a spool whose run the coordinator did not know |

mod connector;
mod disowned;
mod drive_calls;
mod event_loop;
mod part_thread;
mod parts;
mod trace_fetcher;
mod uplink;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ssdrig_import::trace::TraceLibrary;
use ssdrig_proto::discovery::CoordinatorEndpoint;

pub(crate) use self::parts::recover_spool;
use crate::files;
use crate::inventory::Inventory;

/// The subfolder of an agent's folder that has its spools.
pub(crate) const SPOOL_FOLDER: &str = "spool";

/// The file, in an agent's folder, that the agent keeps locked while it runs.
pub(crate) const LOCK_FILE: &str = "lock";

const TOKEN_FILE: &str = "token";
const ID_FILE: &str = "id";

/// A lock file in the home (ssdrig's state folder). Several agents can share a home, and only the
/// agent that holds this lock offers the drives that are enrolled there.
const DRIVES_LOCK_FILE: &str = "drives.lock";

/// An agent that has locked its name in a home, so that no other agent there can use the name, and
/// is ready to [`serve`](Self::serve).
#[derive(Debug)]
pub struct Agent {
    /// The agent's own folder, which is `agents/NAME` in the home.
    folder: PathBuf,
    /// A random id, by which the coordinator tells this agent from another with the same name.
    id: String,
    inventory: Arc<Inventory>,
    library: TraceLibrary,
    coordinator: CoordinatorEndpoint,
    /// The lock on the home's enrolled drives, unless another agent of the home has it.
    _drives_lock: Option<File>,
    /// The lock on the agent's name, which is held for as long as the agent exists.
    _name_lock: File,
}

impl Agent {
    /// Locks the name of `inventory`'s host in `home`. The agent also offers that home's enrolled
    /// drives, unless another agent already does.
    pub fn new(
        home: &Path,
        mut inventory: Inventory,
        coordinator: CoordinatorEndpoint,
    ) -> io::Result<Self> {
        let folder = agent_folder(home, &inventory.host);
        let Some(name_lock) = files::try_lock(&folder.join(LOCK_FILE))? else {
            let reason =
                format!("an agent named {} is running here already; use --name", inventory.host);
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, reason));
        };

        let drives_lock = files::try_lock(&home.join(DRIVES_LOCK_FILE))?;
        if drives_lock.is_some() {
            inventory = inventory.with_home(home);
        } else {
            tracing::info!("another agent already offers this home's enrolled drives");
        }

        let id = read_or_create_id(&folder.join(ID_FILE))?;
        Ok(Self {
            folder,
            id,
            inventory: Arc::new(inventory),
            library: TraceLibrary::in_home(home),
            coordinator,
            _drives_lock: drives_lock,
            _name_lock: name_lock,
        })
    }

    /// Serves the coordinator until `shutdown` completes. The agent then stops its parts, and
    /// reports them as interrupted.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        event_loop::run(&self, shutdown).await
    }
}

/// Returns the token that the agent named `host` has saved in `home`. The text includes any pin
/// (the hash by which the agent recognises the coordinator's TLS certificate).
pub fn saved_token(home: &Path, host: &str) -> Option<String> {
    fs::read_to_string(agent_folder(home, host).join(TOKEN_FILE)).ok()
}

fn agent_folder(home: &Path, host: &str) -> PathBuf {
    home.join("agents").join(host)
}

fn read_or_create_id(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let id = getrandom::u64().map_err(io::Error::other)?;
        files::write_atomically(path, format!("{id:016x}").as_bytes())?;
    }
    String::from_utf8(fs::read(path)?)
        .map_err(|_| io::Error::other(format!("{} is damaged; delete it", path.display())))
}
