//! Runs a statement with trino-rust-client, and prints its rows as JSON.
//!
//! usage: rust-client PORT SQL

use std::error::Error;

use trino_rust_client::{ClientBuilder, Row, Trino};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, port, sql] = arguments.as_slice() else {
        return Err("usage: rust-client PORT SQL".into());
    };
    let client = ClientBuilder::new("rust", "127.0.0.1").port(port.parse()?).build()?;
    let rows = client.get_all::<Row>(sql).await?.into_vec();
    let values: Vec<_> = rows.iter().map(Row::value).collect();
    println!("{}", serde_json::to_string(&values)?);
    Ok(())
}
