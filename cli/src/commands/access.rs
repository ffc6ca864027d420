//! `token` and `dashboard` give access to the lab, and `audit` shows what was done with it.

use std::net::SocketAddr;

use serde_json::{Value, json};
use ssdrig_coordinator::role_name;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{time_from_unix_ns, v1};
use ssdrig_report::Column;
use ssdrig_report::display::{local_time, timestamp};
use ssdrig_report::lists::Listing;

use crate::args::{AuditArgs, LabArgs, LabCommandArgs, TokenCommand, TokenRole};
use crate::client::{connect, no_coordinator};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

pub async fn token(args: LabCommandArgs<TokenCommand>, output: Output) -> Result<Exit, Failure> {
    let connection = connect(&args.lab).await?;
    match args.command {
        TokenCommand::Create { name, role } => create_token(&connection, &name, role, output).await,
        TokenCommand::Join { machines } => {
            create_join_token(&connection, machines, &args.lab, output).await
        }
        TokenCommand::List => list_tokens(&connection, output).await,
        TokenCommand::Revoke { name } => revoke_token(&connection, &name, output).await,
    }
}

async fn create_token(
    connection: &Connection,
    name: &str,
    role: TokenRole,
    output: Output,
) -> Result<Exit, Failure> {
    let role = match role {
        TokenRole::Viewer => v1::Role::Viewer,
        TokenRole::Submitter => v1::Role::Submitter,
        TokenRole::Operator => v1::Role::Operator,
        TokenRole::Agent => v1::Role::Agent,
    };
    // Only a join token has a limited number of uses, so `uses` is left at 0.
    let request = v1::CreateTokenRequest { name: name.to_owned(), role: role.into(), uses: 0 };
    let token = connection.lab().create_token(request).await?.into_inner().token;
    let json = json!({"name": name, "role": role_name(role), "token": token});
    output.print(format!("{token}\n"), json)
}

async fn create_join_token(
    connection: &Connection,
    machines: u32,
    lab: &LabArgs,
    output: Output,
) -> Result<Exit, Failure> {
    let request =
        v1::CreateTokenRequest { name: "join".into(), role: v1::Role::Join.into(), uses: machines };
    let token = connection.lab().create_token(request).await?.into_inner().token;
    let address = address_for_other_machines(lab)?;
    let command = format!("SSDRIG_TOKEN={token} ssdrig agent --coordinator {address}");
    stderr::line(
        "Run this command on the new machine within a day. After that, its agent needs no \
         SSDRIG_TOKEN.",
    );
    output.print(format!("{command}\n"), json!({"token": token, "command": command}))
}

async fn list_tokens(connection: &Connection, output: Output) -> Result<Exit, Failure> {
    let response = connection.lab().list_tokens(v1::ListTokensRequest {}).await?.into_inner();
    let columns = [
        Column::text("token"),
        Column::text("role"),
        Column::text("created"),
        Column::text("expires"),
        Column::figures("uses left"),
    ];
    let items = response.tokens.into_iter().map(token_row_and_json);
    output.print_listing(Listing::new("tokens", &columns, items, "No tokens."))
}

fn token_row_and_json(token: v1::TokenInfo) -> (Vec<String>, Value) {
    let role = role_name(token.role());
    let created = time_from_unix_ns(token.created_unix_ns);
    let expires = token.expires_unix_ns.map(time_from_unix_ns);
    let json = json!({
        "name": token.name,
        "role": role,
        "created": timestamp(created).to_string(),
        "expires": expires.map(|expiry| timestamp(expiry).to_string()),
        "uses_left": token.uses_left,
    });
    let row = vec![
        token.name,
        role,
        local_time(created),
        expires.map(local_time).unwrap_or_default(),
        token.uses_left.map(|uses| uses.to_string()).unwrap_or_default(),
    ];
    (row, json)
}

async fn revoke_token(
    connection: &Connection,
    name: &str,
    output: Output,
) -> Result<Exit, Failure> {
    connection.lab().revoke_token(v1::RevokeTokenRequest { name: name.to_owned() }).await?;
    let mut text = format!("The token {name} is revoked.");
    // Commands that share the coordinator's home folder use the token of this name, so they stop
    // working until the coordinator makes a new token.
    if name == "operator" {
        text += " Restart the coordinator to give its home a new one.";
    }
    output.print(text + "\n", json!({"name": name}))
}

pub async fn dashboard(lab: LabArgs, output: Output) -> Result<Exit, Failure> {
    let connection = connect(&lab).await?;
    let address = address_for_other_machines(&lab)?;
    let (host, _port) = address.rsplit_once(':').unwrap_or_default();
    let request = v1::CreateDashboardLinkRequest { host: host.to_owned() };
    let link = connection.lab().create_dashboard_link(request).await?.into_inner().link;
    output.print(format!("{link}\n"), json!({"link": link}))
}

/// Returns the coordinator's address as `HOST:PORT`, in a form that works from other machines if
/// the coordinator serves them.
fn address_for_other_machines(lab: &LabArgs) -> Result<String, Failure> {
    let coordinator = inputs::coordinator(&inputs::home()?, lab)?;
    let connection_info =
        coordinator.resolve().map_err(Failure::rig)?.ok_or_else(no_coordinator)?;
    // A command on the coordinator's machine uses loopback, even if other machines can connect too.
    // A loopback address is no use to those machines, so the host name takes its place.
    if connection_info.is_public
        && let Ok(address) = connection_info.address.parse::<SocketAddr>()
        && address.ip().is_loopback()
    {
        return Ok(format!("{}:{}", inputs::host_name(), address.port()));
    }
    Ok(connection_info.address)
}

pub async fn audit(args: AuditArgs, output: Output) -> Result<Exit, Failure> {
    let connection = connect(&args.lab).await?;
    // Entries are numbered from 1 and never deleted, so the newest one's number is their total.
    // That entry is therefore fetched even if the limit is 0.
    let mut entries = newest_audit_entries(&connection, args.limit.max(1)).await?;
    let total = entries.first().map_or(0, |newest| newest.number);
    entries.truncate(args.limit);
    let left_out = total.saturating_sub(entries.len() as u64);

    let mut items = Vec::new();
    for v1::AuditEntry { unix_ns, who, what, .. } in entries {
        let when = time_from_unix_ns(unix_ns);
        let json = json!({"time": timestamp(when).to_string(), "who": who, "what": what});
        items.push((vec![local_time(when), who, what], json));
    }
    let columns = [Column::text("when"), Column::text("who"), Column::text("what")];
    let if_empty = if total == 0 { "The audit log is empty." } else { "The limit is 0." };
    let mut listing = Listing::new("audit", &columns, items, if_empty);
    listing.note_left_out(left_out, "entries", &format!("ssdrig audit --limit {total}"));
    output.print_listing(listing)
}

/// Returns up to `limit` entries of the audit log, newest first.
async fn newest_audit_entries(
    connection: &Connection,
    limit: usize,
) -> Result<Vec<v1::AuditEntry>, Failure> {
    let mut entries: Vec<v1::AuditEntry> = Vec::new();
    while entries.len() < limit {
        let request = v1::ListAuditRequest {
            before: entries.last().map(|entry| entry.number),
            // A limit that is too large for the field becomes 0, which lets the coordinator choose
            // how many entries to send in each response.
            limit: (limit - entries.len()).try_into().unwrap_or(0),
        };
        let page = connection.lab().list_audit(request).await?.into_inner().entries;
        if page.is_empty() {
            break;
        }
        entries.extend(page);
    }
    Ok(entries)
}
