//! Starting the coordinator: taking its home's store, listening, and saying where it is.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use ssdrig_proto::contact::{Contact, ContactFile, Published};
use ssdrig_proto::transport;
use ssdrig_proto::v1::agent_service_server::AgentServiceServer;
use ssdrig_proto::v1::campaign_service_server::CampaignServiceServer;
use ssdrig_proto::v1::lab_service_server::LabServiceServer;
use ssdrig_proto::v1::run_service_server::RunServiceServer;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::InterceptorLayer;
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;
use tower::util::MapRequestLayer;

use crate::config::Config;
use crate::dashboard::Dashboard;
use crate::fleet::Fleet;
use crate::owner::{Core, Owner};
use crate::rpc::{self, AuthInterceptor, Services};
use crate::service::{Lab, Live, operators_token};
use crate::store::{Purpose, Store, StoreError};
use crate::tls::{self, Tls};
use crate::vitals::Vitals;
use crate::{Error, chores};

/// Room for a whole lab to come back at once.
const BACKLOG: u32 = 4096;

/// How long to wait for a command that has the store.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("this home's coordinator is running already, at {0}")]
    Running(String),
    #[error("{0}")]
    Config(String),
    #[error("another process keeps the store of this home; stop it and try again")]
    StoreBusy,
    #[error("cannot listen on {0}: {2}; choose another address with {1}")]
    Listen(SocketAddr, &'static str, io::Error),
    #[error("cannot use coordinator.toml in the home: {0}")]
    Contact(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Lab(#[from] Error),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("the dashboard failed: {0}")]
    Web(io::Error),
    #[error("the coordinator hit a bug of its own; start it again")]
    Bug,
}

#[derive(Debug, Clone, Copy)]
pub struct Listen {
    pub address: SocketAddr,
    /// For the dashboard and the metrics.
    pub http: Option<SocketAddr>,
    /// With either off loopback, or with a certificate of the operator's, there is TLS anyway.
    pub tls: bool,
}

#[derive(Debug)]
pub struct Coordinator {
    listener: TcpListener,
    pub address: SocketAddr,
    tls: Option<ServerTlsConfig>,
    dashboard: Option<Dashboard>,
    lab: Lab,
    config: Config,
    failure: oneshot::Receiver<StoreError>,
    _published: Published,
}

impl Coordinator {
    pub async fn bind(home: &Path, listen: Listen) -> Result<Self, ServeError> {
        let config = Config::in_home(home).map_err(ServeError::Config)?;
        let contact_file = ContactFile::in_home(home);
        let store = take_store(home, &contact_file).await?;
        let identity = tls::identity(&store)?;
        let wants_tls = listen.tls
            || listen.http.iter().chain([&listen.address]).any(|it| !it.ip().is_loopback())
            || config.tls_certificate.is_some();
        let tls = wants_tls.then(|| Tls::new(home, &config, &identity)).transpose()?;
        let (listener, address) = listen_on(listen.address)
            .map_err(|error| ServeError::Listen(listen.address, "--listen", error))?;
        let dashboard = match listen.http {
            Some(http) => Some(
                async { Dashboard::new(listen_on(http)?.0, tls.as_ref()).await }
                    .await
                    .map_err(|error| ServeError::Listen(http, "--http", error))?,
            ),
            None => None,
        };
        if let Some(tls) = tls.as_ref().filter(|it| it.is_self_made) {
            std::fs::write(home.join("certificate.pem"), &tls.certificate)
                .map_err(StoreError::from)?;
        }
        let vitals = Vitals::default();
        vitals.export();
        let fleet = Fleet::restore(store.hosts()?, store.open_runs()?);
        let core =
            Core::new(store.clone(), fleet, store.campaigns(SystemTime::now())?, vitals.clone());
        let intake = core.intake();
        let (owner, failure) = Owner::spawn(core).map_err(StoreError::from)?;
        let own_pin = tls.as_ref().filter(|it| it.is_self_made).map(|it| it.pin.clone());
        let site = dashboard.as_ref().map(|it| it.site);
        let lab =
            Lab::new(store, Some(Live::new(owner, intake, vitals, identity.salt, own_pin, site)));

        let token = operators_token(&lab, contact_file.last().map(|last| last.token))?;
        let contact = Contact {
            pin: tls.as_ref().map(|it| it.pin.clone()),
            is_public: address.ip().is_unspecified(),
            ..Contact::new(reachable(address).to_string(), &token)
        };
        let _published = contact_file.publish(&contact)?;
        let tls = tls.map(|it| it.config);
        Ok(Self { listener, address, tls, dashboard, lab, config, failure, _published })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Where the dashboard is, for a browser on this machine.
    pub fn dashboard(&self) -> Option<String> {
        self.dashboard.as_ref().map(|it| it.site.origin("localhost"))
    }

    /// Serves until `shutdown`. It need not wait for anyone then: all that it acknowledged is
    /// durable, and agents send the rest again.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let Self { listener, tls, dashboard, lab, config, failure, _published, .. } = self;
        chores::start(&lab, config).map_err(StoreError::from)?;
        let web = async {
            match dashboard {
                Some(dashboard) => dashboard.serve(lab.clone()).await,
                None => std::future::pending().await,
            }
        };
        let served = tokio::select! {
            served = web => served.map_err(ServeError::Web),
            served = serve_grpc(listener, tls, lab.clone()) => served.map_err(Into::into),
            failure = failure => Err(failure.map_or(ServeError::Bug, Into::into)),
            () = shutdown => Ok(()),
        };
        // Commands then wait for the store, and do not call a coordinator that no longer listens.
        drop(_published);
        tokio::task::block_in_place(|| lab.store.close());
        served
    }
}

async fn serve_grpc(
    listener: TcpListener,
    tls: Option<ServerTlsConfig>,
    lab: Lab,
) -> Result<(), tonic::transport::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<RunServiceServer<Services>>().await;
    reporter.set_serving::<LabServiceServer<Services>>().await;
    reporter.set_serving::<CampaignServiceServer<Services>>().await;
    reporter.set_serving::<AgentServiceServer<Services>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(ssdrig_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let built = "the descriptors were made by the build";
    let show_path = |mut request: http::Request<Body>| {
        let path = rpc::Path(request.uri().path().to_owned());
        request.extensions_mut().insert(path);
        request
    };
    tls.map_or_else(|| Ok(transport::server()), |tls| transport::server().tls_config(tls))?
        .layer(MapRequestLayer::new(show_path))
        .layer(InterceptorLayer::new(AuthInterceptor(lab)))
        .add_routes(rpc::routes())
        .add_service(health)
        .add_service(reflection().build_v1().expect(built))
        .add_service(reflection().build_v1alpha().expect(built))
        // A server that is given its listener ignores the builder's TCP settings.
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
}

fn listen_on(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    // Each agent has a socket, and the usual soft limit is 1,024.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    );
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

/// Where this machine finds a server that listens on `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

async fn take_store(home: &Path, contact_file: &ContactFile) -> Result<Store, ServeError> {
    let deadline = Instant::now() + STORE_PATIENCE;
    while Instant::now() < deadline {
        if let Some(store) = Store::try_open(home, Purpose::Coordinator)? {
            return Ok(store);
        }
        if let Some(contact) = contact_file.live()? {
            return Err(ServeError::Running(contact.address));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(ServeError::StoreBusy)
}
