// What the programs that drive Chromium share.
const http = require("node:http");

/** Sends each request to the next instance in turn. */
exports.balance = async function (urls) {
  let turn = 0;
  const server = http.createServer((request, reply) => {
    const passed = http.request(urls[turn++ % urls.length] + request.url, { method: request.method, headers: request.headers });
    // An answer that the browser has left unread would keep this process alive.
    reply.on("close", () => reply.writableFinished || passed.destroy());
    request.pipe(passed).on("response", (answer) => answer.pipe(reply.writeHead(answer.statusCode, answer.headers))).on("error", () => reply.destroy());
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening).unref());
  return `http://127.0.0.1:${server.address().port}`;
};
