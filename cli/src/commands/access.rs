//! `token` and `audit`: who may do what, and who did.

use serde_json::json;
use ssdrig_coordinator::role_name;
use ssdrig_proto::{time, v1};
use ssdrig_report::Column;
use ssdrig_report::display::{local_time, timestamp};
use ssdrig_report::lists::Listing;

use crate::args::{Audit, Lab, Remote, Role, Token};
use crate::client::connection;
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};

pub async fn token(
    Remote { command, lab }: Remote<Token>,
    output: Output,
) -> Result<Exit, Failure> {
    let mut client = connection(&lab).await?.lab();
    match command {
        Token::Create { name, role } => {
            let role = match role {
                Role::Viewer => v1::Role::Viewer,
                Role::Submitter => v1::Role::Submitter,
                Role::Operator => v1::Role::Operator,
                Role::Agent => v1::Role::Agent,
            };
            let token = client
                .create_token(v1::CreateTokenRequest {
                    name: name.clone(),
                    role: role.into(),
                    uses: 0,
                })
                .await?
                .into_inner()
                .token;
            output.answer(
                format!("{token}\n"),
                json!({"name": name, "role": role_name(role), "token": token}),
            )
        }
        Token::Join { machines } => {
            let token = client
                .create_token(v1::CreateTokenRequest {
                    name: "join".into(),
                    role: v1::Role::Join.into(),
                    uses: machines,
                })
                .await?
                .into_inner()
                .token;
            let command = format!(
                "SSDRIG_TOKEN={token} ssdrig agent --coordinator {}",
                address_for_others(&lab)?
            );
            say(
                "Run this on the new machine within a day. From then on, it needs no SSDRIG_TOKEN.",
            );
            output.answer(format!("{command}\n"), json!({"token": token, "command": command}))
        }
        Token::List => {
            let item = |it: v1::TokenInfo| {
                let role = role_name(it.role());
                let made = time(it.created_unix_ns);
                let expires = it.expires_unix_ns.map(time);
                let value = json!({
                    "name": it.name,
                    "role": role,
                    "created": timestamp(made).to_string(),
                    "expires": expires.map(|it| timestamp(it).to_string()),
                    "uses_left": it.uses_left,
                });
                (
                    vec![
                        it.name,
                        role,
                        local_time(made),
                        expires.map(local_time).unwrap_or_default(),
                        it.uses_left.map(|it| it.to_string()).unwrap_or_default(),
                    ],
                    value,
                )
            };
            let tokens = client.list_tokens(v1::ListTokensRequest {}).await?.into_inner().tokens;
            output.list(Listing::new(
                "tokens",
                &[
                    Column::text("token"),
                    Column::text("role"),
                    Column::text("made"),
                    Column::text("expires"),
                    Column::figures("uses left"),
                ],
                tokens.into_iter().map(item),
                "No tokens.",
            ))
        }
        Token::Revoke { name } => {
            client.revoke_token(v1::RevokeTokenRequest { name: name.clone() }).await?;
            let then = if name == "operator" {
                " Restart the coordinator to give its home a new one."
            } else {
                ""
            };
            output.answer(format!("The token {name} is revoked.{then}\n"), json!({"name": name}))
        }
    }
}

pub async fn dashboard(lab: Lab, output: Output) -> Result<Exit, Failure> {
    let mut client = connection(&lab).await?.lab();
    let address = address_for_others(&lab)?;
    let host = address.rsplit_once(':').unwrap_or_default().0.to_owned();
    let link = client
        .create_dashboard_link(v1::CreateDashboardLinkRequest { host })
        .await?
        .into_inner()
        .link;
    output.answer(format!("{link}\n"), json!({"link": link}))
}

fn address_for_others(lab: &Lab) -> Result<String, Failure> {
    let contact = inputs::coordinator(&inputs::home()?, lab, None)?
        .find()
        .map_err(Failure::rig)?
        .ok_or_else(crate::client::no_coordinator)?;
    Ok(match contact.address.parse::<std::net::SocketAddr>() {
        Ok(address) if address.ip().is_loopback() && contact.is_public => {
            format!("{}:{}", inputs::host_name(), address.port())
        }
        _ => contact.address,
    })
}

pub async fn audit(Audit { limit, lab }: Audit, output: Output) -> Result<Exit, Failure> {
    let mut client = connection(&lab).await?.lab();
    let mut entries = Vec::<v1::AuditEntry>::new();
    // Entries are numbered from 1 and never deleted, so the newest is needed to tell how many there are.
    let wanted = limit.max(1);
    while entries.len() < wanted {
        let request = v1::ListAuditRequest {
            before: entries.last().map(|it| it.number),
            limit: (wanted - entries.len()).try_into().unwrap_or(0),
        };
        let page = client.list_audit(request).await?.into_inner().entries;
        if page.is_empty() {
            break;
        }
        entries.extend(page);
    }
    let total = entries.first().map_or(0, |newest| newest.number);
    entries.truncate(limit);
    let left_out = total.saturating_sub(entries.len() as u64);
    let item = |v1::AuditEntry { unix_ns, who, what, .. }| {
        let value = json!({"time": timestamp(time(unix_ns)).to_string(), "who": who, "what": what});
        (vec![local_time(time(unix_ns)), who, what], value)
    };
    let if_empty = if total == 0 { "Nobody has done anything yet." } else { "The limit is 0." };
    let mut listing = Listing::new(
        "audit",
        &[Column::text("when"), Column::text("who"), Column::text("what")],
        entries.into_iter().map(item),
        if_empty,
    );
    listing.note_left_out(left_out, "entries", &format!("ssdrig audit --limit {total}"));
    output.list(listing)
}
