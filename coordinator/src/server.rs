//! Starting the coordinator: taking its home's store, listening, and saying where it is.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use ssdrig_import::trace::Library;
use ssdrig_proto::contact::{Contact, ContactFile, Published};
use ssdrig_proto::transport::{self, MAX_MESSAGE_BYTES};
use ssdrig_proto::v1::agent_service_server::AgentServiceServer;
use ssdrig_proto::v1::lab_service_server::LabServiceServer;
use ssdrig_proto::v1::run_service_server::RunServiceServer;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;

use crate::access::{self, Gate, Role};
use crate::owner::Owner;
use crate::rpc::Services;
use crate::store::{Store, StoreError};

/// How long to wait for a command that has the store.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("this home's coordinator is running already, at {0}")]
    Running(SocketAddr),
    #[error("another process keeps the store of this home; stop it and try again")]
    StoreBusy,
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot use coordinator.toml in the home: {0}")]
    Contact(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("the coordinator hit a bug of its own; start it again")]
    Bug,
}

#[derive(Debug)]
pub struct Coordinator {
    listener: TcpListener,
    pub address: SocketAddr,
    services: Services,
    failure: oneshot::Receiver<StoreError>,
    _published: Published,
}

impl Coordinator {
    pub async fn bind(home: &Path, address: SocketAddr) -> Result<Self, ServeError> {
        let contact_file = ContactFile::in_home(home);
        let store = take_store(home, &contact_file).await?;
        let cannot_listen = |error| ServeError::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        // The operator's token outlives a restart, so that copies of it go on working.
        let token = match contact_file.last() {
            Some(last) if access::role_of(&store, &last.token)? == Some(Role::Operator) => {
                last.token
            }
            _ => access::issue(&store, &Role::Operator)?,
        };
        let (owner, failure) = Owner::spawn(store.clone())?;
        let _published = contact_file.publish(&Contact { address, token })?;
        Ok(Self {
            listener,
            address,
            services: Services { owner, store, library: Library::in_home(home) },
            failure,
            _published,
        })
    }

    /// Serves until `shutdown`. It need not wait for anyone then: all that it acknowledged is
    /// durable, and agents send the rest again.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let Self { listener, services, failure, _published, .. } = self;
        let (operators, agents) =
            (Gate::for_operators(&services.store), Gate::for_agents(&services.store));
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<RunServiceServer<Services>>().await;
        reporter.set_serving::<LabServiceServer<Services>>().await;
        reporter.set_serving::<AgentServiceServer<Services>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(ssdrig_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let built = "the descriptors were made by the build";
        let runs =
            RunServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let sessions =
            AgentServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let server = transport::server()
            .add_service(health)
            .add_service(InterceptedService::new(
                reflection().build_v1().expect(built),
                operators.clone(),
            ))
            .add_service(InterceptedService::new(
                reflection().build_v1alpha().expect(built),
                operators.clone(),
            ))
            .add_service(InterceptedService::new(runs, operators.clone()))
            .add_service(InterceptedService::new(LabServiceServer::new(services), operators))
            .add_service(InterceptedService::new(sessions, agents))
            // A server that is given its listener ignores the builder's TCP settings.
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        tokio::select! {
            served = server => Ok(served?),
            failure = failure => Err(failure.map_or(ServeError::Bug, Into::into)),
            () = shutdown => Ok(()),
        }
    }
}

async fn take_store(home: &Path, contact_file: &ContactFile) -> Result<Store, ServeError> {
    let deadline = Instant::now() + STORE_PATIENCE;
    while Instant::now() < deadline {
        if let Some(store) = Store::try_open(home)? {
            return Ok(store);
        }
        if let Some(contact) = contact_file.live()? {
            return Err(ServeError::Running(contact.address));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(ServeError::StoreBusy)
}
