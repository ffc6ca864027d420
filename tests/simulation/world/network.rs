//! The simulated connections between the agents and the coordinator.
//!
//! As with TCP, a connection keeps its messages in order. But each end may find the connection
//! broken long after the other does. The messages in flight may then be lost, or may arrive after a
//! later connection has begun.

use std::collections::VecDeque;

use ssdrig_agent::session::SessionInput;
use ssdrig_coordinator::fleet::SessionId;
use ssdrig_coordinator::owner::{Command, SessionOutput};
use ssdrig_model::session::FromAgent;
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::{HOST_NAMES, PlantedBug, World};
use crate::coordinator::PendingReply;

/// How many messages can be in flight to one agent.
const AGENT_CHANNEL_CAPACITY: usize = 4096;

/// One connection from an agent to the coordinator.
#[derive(Default)]
pub(super) struct Connection {
    host: usize,
    /// The messages in flight to the coordinator. The first that an agent sends is its hello.
    to_coordinator: VecDeque<FromAgent>,
    /// The messages in flight to the agent. The channel exists once the hello has been delivered.
    to_agent: Option<mpsc::Receiver<SessionOutput>>,
    /// The owner's reply to the hello, from the hello's delivery until the next commit.
    pending_session: Option<PendingReply<SessionId>>,
    /// The session that the owner has started for this connection, until the session ends.
    session: Option<SessionId>,
    is_closed_by_coordinator: bool,
}

/// Whether the network delivers a message more than once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    Once,
    Repeated,
}

impl World {
    /// Has the agent of `host` open a connection and send its hello, unless it has a connection.
    pub(super) fn connect(&mut self, host: usize) {
        if self.hosts[host].connection.is_some() {
            return;
        }
        self.hosts[host].connection = Some(self.connections.len());

        let agent = &mut self.hosts[host].agent;
        let mut hello = agent.next_hello();
        if self.planted_bug == Some(PlantedBug::OmitsAPartFromHello) {
            hello.parts.pop();
        }
        self.connections.push(Connection {
            host,
            to_coordinator: [FromAgent::Hello(hello)].into(),
            ..Connection::default()
        });

        agent.outbox.clear();
        if self.planted_bug == Some(PlantedBug::NeverResends) && !agent.spools.is_empty() {
            return;
        }
        agent.handle(SessionInput::Connected);
    }

    /// Has the agent of `host` find its connection broken.
    pub(super) fn disconnect_agent(&mut self, host: usize) {
        self.close_agent_end(host);
        self.hosts[host].agent.handle(SessionInput::Disconnected);
    }

    /// Has the agent of `host` crash and restart.
    pub(super) fn crash_agent(&mut self, host: usize) {
        self.close_agent_end(host);
        self.hosts[host].agent.crash();
    }

    /// Closes the agent's end of its connection, and loses a random tail of what it had sent.
    fn close_agent_end(&mut self, host: usize) {
        let Some(index) = self.hosts[host].connection.take() else { return };
        let in_flight = self.connections[index].to_coordinator.len();
        let kept = self.draw_below(in_flight + 1);
        self.connections[index].to_coordinator.truncate(kept);
    }

    /// Has the coordinator find a connection broken. The agent finds out later.
    pub(super) fn close_coordinator_end(&mut self, index: usize) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        connection.is_closed_by_coordinator = true;
        if let Some(session) = connection.session.take() {
            self.coordinator.disconnect(HOST_NAMES[connection.host], session, self.now);
        }
    }

    /// Closes the coordinator's end of every connection without telling the owner, as a crash does.
    pub(super) fn lose_all_sessions(&mut self) {
        for connection in &mut self.connections {
            connection.is_closed_by_coordinator = true;
            connection.session = None;
        }
    }

    /// Delivers the next message on a connection to the coordinator. A hello is never repeated.
    pub(super) fn deliver_to_coordinator(&mut self, index: usize, delivery: Delivery) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        if connection.is_closed_by_coordinator {
            return;
        }

        match connection.to_coordinator.pop_front() {
            Some(FromAgent::Hello(hello)) => {
                let (sender, receiver) = mpsc::channel(AGENT_CHANNEL_CAPACITY);
                let connect = |reply| Command::Connect { hello, to_agent: sender, reply };
                connection.pending_session = Some(self.coordinator.send(self.now, connect));
                connection.to_agent = Some(receiver);
            }
            Some(message) => {
                if delivery == Delivery::Repeated {
                    connection.to_coordinator.push_front(message.clone());
                }
                let session = connection.session.unwrap();
                self.coordinator.receive(HOST_NAMES[connection.host], session, message, self.now);
            }
            None => {
                // The coordinator learns that the agent has gone only after the last message.
                let has_agent_gone = self.hosts[connection.host].connection != Some(index);
                if has_agent_gone {
                    self.close_coordinator_end(index);
                }
            }
        }
    }

    /// Delivers the next message to the agent of `host`. If there is none, and the coordinator has
    /// closed the connection, the agent finds that out.
    pub(super) fn deliver_to_agent(&mut self, host: usize, delivery: Delivery) {
        let Some(index) = self.hosts[host].connection else { return };
        let connection = &mut self.connections[index];
        let received = match &mut connection.to_agent {
            Some(receiver) => receiver.try_recv(),
            None => Err(TryRecvError::Empty),
        };

        match received {
            Ok(SessionOutput::Message(message)) => {
                let agent = &mut self.hosts[host].agent;
                if delivery == Delivery::Repeated {
                    agent.handle(SessionInput::Received(message.clone()));
                }
                agent.handle(SessionInput::Received(message));
            }
            Err(TryRecvError::Empty) if !connection.is_closed_by_coordinator => {}
            Ok(SessionOutput::DriveCall(_)) => unreachable!("the simulation makes no such call"),
            Ok(SessionOutput::Fence) | Err(_) => self.disconnect_agent(host),
        }
    }

    /// Takes the owner's replies to the hellos of this tick. A connection whose hello was refused
    /// or got no reply is closed.
    pub(super) fn finish_handshakes(&mut self) {
        for connection in &mut self.connections {
            let Some(mut pending) = connection.pending_session.take() else { continue };
            match pending.try_recv() {
                Ok(Ok(session)) => connection.session = Some(session),
                Ok(Err(_)) | Err(_) => connection.is_closed_by_coordinator = true,
            }
        }
    }

    /// Moves what each agent has sent into its connection. With no connection, it is lost.
    pub(super) fn collect_outboxes(&mut self) {
        for host in &mut self.hosts {
            let messages = std::mem::take(&mut host.agent.outbox);
            if let Some(index) = host.connection {
                self.connections[index].to_coordinator.extend(messages);
            }
        }
    }
}
