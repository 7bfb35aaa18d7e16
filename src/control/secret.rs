//! Each end proves to the other that it holds the shared secret, without sending it.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::messaging::receive_as;
use super::{Channel, Message};
use crate::model::error::{Result, bail, error};
use crate::model::spec::{Role, Secret};

/// The longest frame that is read from a client before it is admitted.
const UNADMITTED_CAP_BYTES: usize = 1024;

fn random_nonce() -> Result<[u8; 32]> {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce)
        .map_err(|cause| error!(Resource, "the kernel gave no random bytes: {cause}"))?;
    Ok(nonce)
}

/// Each end contributes a nonce, so that no proof is good for a second connection.
struct Nonces {
    server: [u8; 32],
    client: [u8; 32],
}

impl Nonces {
    /// The role is signed too, so that one end's proof cannot be played back as the other's.
    fn mac(&self, secret: &Secret, role: Role) -> Hmac<Sha256> {
        let mut mac =
            Hmac::<Sha256>::new_from_slice(&secret.0).expect("HMAC takes a key of any length");
        mac.update(format!("rdmabench {role}").as_bytes());
        mac.update(&self.server);
        mac.update(&self.client);
        mac
    }

    fn proof(&self, secret: &Secret, role: Role) -> [u8; 32] {
        self.mac(secret, role).finalize().into_bytes().into()
    }

    /// Compares in constant time.
    fn is_proof(&self, secret: &Secret, role: Role, proof: [u8; 32]) -> bool {
        self.mac(secret, role).verify_slice(&proof).is_ok()
    }
}

/// The server's half.
pub fn authenticate_client(channel: &mut Channel, secret: Option<&Secret>) -> Result<()> {
    let challenge = random_nonce()?;
    let usual_cap = channel.frame_cap;
    channel.frame_cap = UNADMITTED_CAP_BYTES;
    channel.send(&Message::Challenge(secret.is_some().then_some(challenge)));
    let answer = channel.receive_promptly()?;
    let Message::Proof { nonce, mac } = answer else {
        return Err(channel.unexpected(&answer));
    };
    let nonces = Nonces {
        server: challenge,
        client: nonce,
    };
    if let Some(secret) = secret {
        let Some(mac) = mac else {
            bail!(
                Refused,
                "this server needs its shared secret; give the client --secret-file"
            )
        };
        if !nonces.is_proof(secret, Role::Client, mac) {
            bail!(
                Refused,
                "the shared secret is wrong; give both ends the same --secret-file"
            );
        }
    }
    let proof = secret.map(|secret| nonces.proof(secret, Role::Server));
    channel.send(&Message::Admitted(proof));
    channel.frame_cap = usual_cap;
    Ok(())
}

/// The client's half.
pub fn authenticate_server(channel: &mut Channel, secret: Option<&Secret>) -> Result<()> {
    let challenge = receive_as!(channel, Message::Challenge(challenge) => challenge)?;
    if secret.is_some() && challenge.is_none() {
        bail!(
            Refused,
            "the server has no shared secret, so it cannot prove who it is; give it --secret-file too"
        );
    }
    let nonces = Nonces {
        server: challenge.unwrap_or_default(),
        client: random_nonce()?,
    };
    let mac = secret.map(|secret| nonces.proof(secret, Role::Client));
    channel.send(&Message::Proof {
        nonce: nonces.client,
        mac,
    });
    let proof = receive_as!(channel, Message::Admitted(proof) => proof)?;
    if let Some(secret) = secret
        && !nonces.is_proof(secret, Role::Server, proof.unwrap_or_default())
    {
        bail!(
            Refused,
            "the server does not hold the shared secret; check the address and --secret-file"
        );
    }
    Ok(())
}
