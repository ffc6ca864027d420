//! Starts and stops the coordinator. This module puts all the others together.
//!
//! The caller first calls [`Coordinator::bind`], which opens the store (the database) in the home
//! (ssdrig's state folder), binds the ports, starts the owner (the one thread that changes the
//! lab's hosts, queue and campaigns) and publishes the address. Clients can connect from then on,
//! but get no response until the caller calls [`Coordinator::serve`], which runs until shutdown and
//! then closes the store.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ssdrig_proto::discovery::{ConnectionFile, ConnectionFileLock, ConnectionInfo};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tonic::transport::ServerTlsConfig;

use crate::config::{ConfigError, LabConfig};
use crate::dashboard::Dashboard;
use crate::error::Error;
use crate::fleet::Fleet;
use crate::live_stats::LiveStats;
use crate::owner::{Owner, OwnerState};
use crate::service::{CoordinatorState, DashboardAddress, Lab};
use crate::store::{OpenedFor, Store, StoreError};
use crate::tls::{Tls, load_or_create_identity};
use crate::{background, rpc};

/// How many connections may wait to be accepted. A whole lab's agents may reconnect at once.
const LISTEN_BACKLOG: u32 = 4096;

/// How long a starting coordinator waits for another `ssdrig` command to close the store.
const STORE_OPEN_TIMEOUT: Duration = Duration::from_secs(60);
const STORE_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Why the coordinator could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("this home's coordinator is running already, at {0}")]
    AlreadyRunning(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("another process has this home's store open; stop it and try again")]
    StoreBusy,
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen {
        address: SocketAddr,
        /// The command-line flag that sets the address.
        flag: &'static str,
        cause: io::Error,
    },
    #[error("cannot use coordinator.toml in the home: {0}")]
    ConnectionFile(io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Lab(#[from] Error),
    #[error("the server failed: {0}")]
    Grpc(#[from] tonic::transport::Error),
    #[error("the dashboard failed: {0}")]
    Dashboard(io::Error),
    /// The owner thread ended without an error, which means that it panicked.
    #[error("the coordinator stopped because of a bug in ssdrig; start it again")]
    OwnerPanicked,
}

/// Where a coordinator listens, and whether it must use TLS.
#[derive(Debug, Clone, Copy)]
pub struct ListenOptions {
    /// The address of the gRPC services.
    pub address: SocketAddr,
    /// The address of the dashboard and `/metrics`. Without it, neither is served.
    pub http: Option<SocketAddr>,
    /// Whether to use TLS even on loopback. The coordinator uses TLS anyway if either address is
    /// not a loopback address, or if `lab.toml` names a certificate.
    pub tls: bool,
}

impl ListenOptions {
    fn needs_tls(&self, config: &LabConfig) -> bool {
        let is_grpc_exposed = !self.address.ip().is_loopback();
        let is_dashboard_exposed = self.http.is_some_and(|http| !http.ip().is_loopback());
        self.tls || is_grpc_exposed || is_dashboard_exposed || config.tls_certificate.is_some()
    }
}

/// A coordinator that has its store and its ports, and is ready to [serve](Self::serve).
#[derive(Debug)]
pub struct Coordinator {
    grpc_listener: TcpListener,
    /// The address of the gRPC services, with the port that the kernel chose if port 0 was given.
    pub address: SocketAddr,
    grpc_tls: Option<ServerTlsConfig>,
    dashboard: Option<Dashboard>,
    lab: Lab,
    config: LabConfig,
    /// Receives the error that stops the owner thread.
    owner_failure: oneshot::Receiver<StoreError>,
    /// The lock on `coordinator.toml`, by which commands know that this coordinator is up.
    connection_lock: ConnectionFileLock,
}

impl Coordinator {
    /// Opens the store of `home`, binds the ports, and writes the address and the operator's token
    /// to `coordinator.toml`, where this home's commands and agents find them.
    pub async fn bind(home: &Path, listen: ListenOptions) -> Result<Self, ServeError> {
        let config = LabConfig::in_home(home)?;
        let connection_file = ConnectionFile::in_home(home);
        let store = open_store(home, &connection_file).await?;
        let identity = load_or_create_identity(&store)?;
        let tls = if listen.needs_tls(&config) {
            Some(Tls::load(home, &config, &identity)?)
        } else {
            None
        };

        let (grpc_listener, address) = listen_on(listen.address).map_err(|cause| {
            ServeError::Listen { address: listen.address, flag: "--listen", cause }
        })?;
        let dashboard = match listen.http {
            Some(http) => Some(bind_dashboard(http, tls.as_ref()).await?),
            None => None,
        };

        let mut token_pin = None;
        if let Some(tls) = &tls
            && tls.is_self_signed
        {
            fs::write(home.join("certificate.pem"), &tls.certificate_pem)
                .map_err(StoreError::from)?;
            token_pin = Some(tls.pin.clone());
        }
        let dashboard_address = dashboard.as_ref().map(|dashboard| dashboard.address);
        let (lab, owner_failure) = start_lab(store, identity.salt, token_pin, dashboard_address)?;

        let previous_token = connection_file.read_even_if_stale().map(|previous| previous.token);
        let token = lab.home_operator_token(previous_token)?;
        let connection_info = ConnectionInfo {
            pin: tls.as_ref().map(|tls| tls.pin.clone()),
            is_public: address.ip().is_unspecified(),
            ..ConnectionInfo::new(local_address(address).to_string(), &token)
        };
        let connection_lock =
            connection_file.publish(&connection_info).map_err(ServeError::ConnectionFile)?;

        Ok(Self {
            grpc_listener,
            address,
            grpc_tls: tls.map(|tls| tls.grpc_config),
            dashboard,
            lab,
            config,
            owner_failure,
            connection_lock,
        })
    }

    pub fn has_tls(&self) -> bool {
        self.grpc_tls.is_some()
    }

    /// Returns the dashboard's URL for a browser on this machine, if there is a dashboard.
    pub fn dashboard_url(&self) -> Option<String> {
        self.dashboard.as_ref().map(|dashboard| dashboard.address.origin("localhost"))
    }

    /// Serves gRPC and the dashboard, and runs the background tasks, until `shutdown` completes.
    ///
    /// Shutdown does not wait for calls in progress. Everything that the coordinator has
    /// acknowledged is durable, and agents send the rest again.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let Self {
            grpc_listener,
            grpc_tls,
            dashboard,
            lab,
            config,
            owner_failure,
            connection_lock,
            ..
        } = self;
        background::start(&lab, config).map_err(StoreError::from)?;

        let serve_dashboard = async {
            match dashboard {
                Some(dashboard) => dashboard.serve(lab.clone()).await,
                None => std::future::pending().await,
            }
        };
        let result = tokio::select! {
            result = serve_dashboard => result.map_err(ServeError::Dashboard),
            result = rpc::serve(grpc_listener, grpc_tls, lab.clone()) => {
                result.map_err(ServeError::Grpc)
            }
            failure = owner_failure => match failure {
                Ok(store_error) => Err(ServeError::Store(store_error)),
                Err(_sender_dropped) => Err(ServeError::OwnerPanicked),
            },
            () = shutdown => Ok(()),
        };

        // The lock tells commands that a coordinator is up, so it is released before the store
        // closes. A command that starts meanwhile then waits for the store, and does not call a
        // coordinator that no longer listens.
        drop(connection_lock);
        tokio::task::block_in_place(|| lab.store.close());
        result
    }
}

/// Opens the store of `home`. Only one process can have a store open, so this function waits while
/// another `ssdrig` command has the store. It fails at once if the other process is a coordinator.
async fn open_store(home: &Path, connection_file: &ConnectionFile) -> Result<Store, ServeError> {
    let deadline = Instant::now() + STORE_OPEN_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(store) = Store::try_open(home, OpenedFor::Coordinator)? {
            return Ok(store);
        }
        if let Some(connection_info) =
            connection_file.read_if_running().map_err(ServeError::ConnectionFile)?
        {
            return Err(ServeError::AlreadyRunning(connection_info.address));
        }
        tokio::time::sleep(STORE_RETRY_INTERVAL).await;
    }
    Err(ServeError::StoreBusy)
}

/// Restores the fleet and the campaigns from `store`, and starts the thread that owns them. Returns
/// the lab, and a receiver for the error that stops that thread.
fn start_lab(
    store: Store,
    salt: Vec<u8>,
    token_pin: Option<String>,
    dashboard: Option<DashboardAddress>,
) -> Result<(Lab, oneshot::Receiver<StoreError>), StoreError> {
    let live_stats = LiveStats::default();
    live_stats.register_metrics();

    let fleet = Fleet::restore(store.hosts()?, store.open_runs()?);
    let campaigns = store.campaigns(SystemTime::now())?;
    let owner_state = OwnerState::new(store.clone(), fleet, campaigns, live_stats.clone());
    let sample_writer = owner_state.sample_writer();
    let (owner, owner_failure) = Owner::spawn(owner_state)?;

    let state = CoordinatorState::new(owner, sample_writer, live_stats, salt, token_pin, dashboard);
    Ok((Lab::with_coordinator(store, state), owner_failure))
}

async fn bind_dashboard(address: SocketAddr, tls: Option<&Tls>) -> Result<Dashboard, ServeError> {
    let cannot_listen = |cause| ServeError::Listen { address, flag: "--http", cause };
    let (listener, _bound_address) = listen_on(address).map_err(cannot_listen)?;
    Dashboard::new(listener, tls).await.map_err(cannot_listen)
}

/// Returns a listener on `address`, and the address that it was bound to.
fn listen_on(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    raise_open_file_limit();

    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound_address = socket.local_addr()?;
    Ok((socket.listen(LISTEN_BACKLOG)?, bound_address))
}

/// Raises the soft limit on open files to the hard limit, if the kernel allows it. Each agent needs
/// a socket, and the default soft limit is only 1,024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Returns the address at which this machine reaches a server that is bound to `address`.
fn local_address(address: SocketAddr) -> SocketAddr {
    if !address.ip().is_unspecified() {
        return address;
    }
    match address {
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
