//! A key that signs JWTs. ring does the signing, in constant time.

use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

#[derive(Debug)]
enum Pair {
    Rsa(RsaKeyPair),
    Ec(EcdsaKeyPair),
}

#[derive(Debug)]
pub struct SigningKey {
    pair: Pair,
    /// The public key, as a JWK.
    pub public: Value,
    /// The first part of each of its tokens, with the dot.
    pub header: String,
}

impl SigningKey {
    /// Without `id`, the key's id is its thumbprint (RFC 7638).
    pub(super) fn load(file: &Path, id: Option<String>) -> Result<Self, String> {
        let der = PrivateKeyDer::from_pem_slice(super::tls::read(file)?.as_bytes()).ok();
        let (pair, algorithm, members) = der.as_ref().and_then(parse).ok_or_else(|| {
            format!(
                "{}: expected a private key in PEM form with no passphrase: RSA of 2048 to 4096 bits, or P-256 or \
                 P-384 as PKCS #8. `openssl genpkey -algorithm RSA` makes one",
                file.display()
            )
        })?;
        let mut public = Value::from_iter(members);
        let thumbprint = ring::digest::digest(&ring::digest::SHA256, public.to_string().as_bytes());
        let id = id.unwrap_or_else(|| BASE64.encode(thumbprint));
        let header = BASE64.encode(json!({"alg": algorithm, "typ": "JWT", "kid": id}).to_string()) + ".";
        (public["kid"], public["alg"], public["use"]) = (id.into(), algorithm.into(), "sig".into());
        Ok(Self { pair, public, header })
    }

    pub fn sign(&self, claims: &Value) -> Option<String> {
        let (text, random) = (self.header.clone() + &BASE64.encode(claims.to_string()), SystemRandom::new());
        let signature = match &self.pair {
            Pair::Ec(pair) => pair.sign(&random, text.as_bytes()).ok()?.as_ref().to_vec(),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature).ok()?;
                signature
            }
        };
        Some(format!("{text}.{}", BASE64.encode(signature)))
    }
}

/// The members of a JWK, in the order that a thumbprint needs.
type Members = Vec<(&'static str, String)>;

fn parse(der: &PrivateKeyDer) -> Option<(Pair, &'static str, Members)> {
    let der = der.secret_der();
    if let Ok(pair) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
        let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
        let members = vec![("e", BASE64.encode(e)), ("kty", "RSA".to_owned()), ("n", BASE64.encode(n))];
        return Some((Pair::Rsa(pair), "RS256", members));
    }
    let curves = [
        (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "ES256", "P-256"),
        (&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "ES384", "P-384"),
    ];
    curves.into_iter().find_map(|(signing, algorithm, curve)| {
        let pair = EcdsaKeyPair::from_pkcs8(signing, der, &SystemRandom::new()).ok()?;
        let point = &pair.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let members = vec![
            ("crv", curve.to_owned()),
            ("kty", "EC".to_owned()),
            ("x", BASE64.encode(x)),
            ("y", BASE64.encode(y)),
        ];
        Some((Pair::Ec(pair), algorithm, members))
    })
}
