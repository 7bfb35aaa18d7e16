//! Each end proves to the other that it holds the shared secret, without sending it.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::talk::receive_as;
use super::{Channel, Message};
use crate::model::error::{Result, bail, error};
use crate::model::spec::{Role, Secret};

/// The longest frame that is read from a client before it is admitted.
const STRANGER_CAP_BYTES: usize = 1024;

fn nonce() -> Result<[u8; 32]> {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce)
        .map_err(|cause| error!(Resource, "the kernel gave no random bytes: {cause}"))?;
    Ok(nonce)
}

/// The role is signed too, so that one end's proof cannot be played back as the other's.
fn signer(secret: &Secret, role: Role, nonces: [[u8; 32]; 2]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(&secret.0).expect("HMAC takes a key of any length");
    mac.chain_update(format!("rdmabench {role}"))
        .chain_update(nonces.as_flattened())
}

/// The server's half.
pub fn admit(channel: &mut Channel, secret: Option<&Secret>) -> Result<()> {
    let (challenge, cap) = (
        nonce()?,
        std::mem::replace(&mut channel.frame_cap, STRANGER_CAP_BYTES),
    );
    channel.send(&Message::Challenge(secret.map(|_| challenge)));
    let (nonce, mac) = match channel.receive_promptly()? {
        Message::Proof { nonce, mac } => (nonce, mac),
        other => return Err(channel.unexpected(&other)),
    };
    if let Some(secret) = secret {
        let Some(mac) = mac else {
            bail!(
                Refused,
                "this server needs its shared secret; give the client --secret-file"
            )
        };
        if signer(secret, Role::Client, [challenge, nonce])
            .verify_slice(&mac)
            .is_err()
        {
            bail!(
                Refused,
                "the shared secret is wrong; give both ends the same --secret-file"
            );
        }
    }
    let proof = secret.map(|secret| {
        signer(secret, Role::Server, [challenge, nonce])
            .finalize()
            .into_bytes()
            .into()
    });
    channel.send(&Message::Admitted(proof));
    channel.frame_cap = cap;
    Ok(())
}

/// The client's half.
pub fn enter(channel: &mut Channel, secret: Option<&Secret>) -> Result<()> {
    let challenge = receive_as!(channel, Message::Challenge(challenge) => challenge)?;
    if secret.is_some() && challenge.is_none() {
        bail!(
            Refused,
            "the server has no shared secret, so it cannot prove who it is; give it --secret-file too"
        );
    }
    let nonces = [challenge.unwrap_or_default(), nonce()?];
    let mac = secret.map(|secret| {
        signer(secret, Role::Client, nonces)
            .finalize()
            .into_bytes()
            .into()
    });
    channel.send(&Message::Proof {
        nonce: nonces[1],
        mac,
    });
    let proof = receive_as!(channel, Message::Admitted(proof) => proof)?;
    if secret.is_some_and(|secret| {
        signer(secret, Role::Server, nonces)
            .verify_slice(&proof.unwrap_or_default())
            .is_err()
    }) {
        bail!(
            Refused,
            "the server does not hold the shared secret; check the address and --secret-file"
        );
    }
    Ok(())
}
