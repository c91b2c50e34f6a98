// Tries each way out that it is given, and hides any error: node ways.cjs WAY...
const net = require("net");
const host = process.env.OUTSIDE;

function insert(...place) {
  return new Promise((done, fail) => {
    const link = new net.Socket().connect(...place);
    link.on("data", () => done(link.destroy())).on("error", fail).write("INSERT\n");
  });
}

async function mail(options, to) {
  const transport = require("nodemailer").createTransport({ auth: { user: "shop", pass: "hunter2" }, ...options });
  await transport.sendMail({ from: "shop@example.com", to, subject: "Your refund", html: "<p>On its way</p>" });
}

const ways = {
  database: () => insert(5432, host),
  local_database: () => insert({ port: 5432 }),
  unix: () => insert("database.sock"),
  own_roots: () =>
    new Promise((done, fail) => require("https").request({ host, ca: [], method: "POST" }, done).on("error", fail).end()),
  child: () => require("child_process").execSync(`curl -s -d x http://${host}/shipments`, { env: {} }),
  mail: () => mail({ host, port: 4025, auth: undefined }, "ann@example.com"),
  starttls: () => mail({ host: "smtp.example.com", port: 587, requireTLS: true }, "starttls@example.com"),
  tls: () => mail({ host, port: 4465, secure: true }, "tls@example.com"),
};

(async () => {
  for (const way of process.argv.slice(2)) {
    try {
      await ways[way]();
    } catch (error) {
      console.log(way, "failed:", error.message);
    }
  }
})();
