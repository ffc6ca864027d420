//! The least of the NVMe/TCP transport that Linux accepts. There are no digests, and a write's data
//! always comes in its command's capsule.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use super::controller::{Command, Controller};
use super::{get, put};

// These are the types of protocol data unit (PDU).
const CONNECTION_REQUEST: u8 = 0;
const CONNECTION_RESPONSE: u8 = 1;
const COMMAND_CAPSULE: u8 = 4;
const RESPONSE_CAPSULE: u8 = 5;
const DATA_TO_HOST: u8 = 7;

const COMMON_HEADER_BYTES: usize = 8;
const COMMAND_BYTES: usize = 64;

/// Answers the commands of one queue, one at a time, until the kernel closes the connection.
pub(super) fn serve_queue(mut stream: TcpStream, controller: &Mutex<Controller>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut queue = 0;
    loop {
        let mut header = [0; COMMON_HEADER_BYTES];
        stream.read_exact(&mut header)?;
        let mut body = vec![0; get(&header, 4, 4) as usize - COMMON_HEADER_BYTES];
        stream.read_exact(&mut body)?;

        if header[0] == CONNECTION_REQUEST {
            let mut response = pdu(CONNECTION_RESPONSE, 128, &[]);
            put(&mut response, 12, 4, 1 << 20); // MAXH2CDATA
            stream.write_all(&response)?;
            continue;
        }
        assert_eq!(header[0], COMMAND_CAPSULE);
        let (entry, data) = body.split_at(COMMAND_BYTES);
        let is_connect = entry[0] == 0x7f && entry[4] == 0x01;
        if is_connect {
            queue = get(entry, 42, 2);
        }
        let Some(answer) = controller.lock().unwrap().execute(Command { queue, entry, data })
        else {
            continue;
        };
        std::thread::sleep(answer.delay);

        let command_id = get(entry, 2, 2);
        let mut reply = Vec::new();
        if let Some(mut data) = answer.data {
            // The host gets exactly the length in the command's SGL descriptor.
            data.resize(get(entry, 32, 4) as usize, 0);
            reply = pdu(DATA_TO_HOST, 24, &data);
            reply[1] = 1 << 2; // LAST_PDU
            put(&mut reply, 8, 2, command_id);
            put(&mut reply, 16, 4, data.len() as u64);
        }
        let mut response = pdu(RESPONSE_CAPSULE, 24, &[]);
        put(&mut response, 8, 8, answer.result);
        put(&mut response, 18, 2, queue);
        put(&mut response, 20, 2, command_id);
        put(&mut response, 22, 2, u64::from(answer.status) << 1);
        reply.extend(response);
        stream.write_all(&reply)?;
    }
}

/// Makes a PDU in which only the common part of the header is filled in.
fn pdu(pdu_type: u8, header_bytes: u8, data: &[u8]) -> Vec<u8> {
    let mut pdu = vec![0; header_bytes.into()];
    pdu[0] = pdu_type;
    pdu[2] = header_bytes;
    pdu[3] = if data.is_empty() { 0 } else { header_bytes };
    pdu.extend_from_slice(data);
    let total_bytes = pdu.len() as u64;
    put(&mut pdu, 4, 4, total_bytes);
    pdu
}
