// Joins stdio to a socket, since the SDK only spawns its hosts.
import net from "node:net";

const socket = net.connect(process.argv[2]);
process.stdin.pipe(socket).pipe(process.stdout);
