"""pymodbus's own server, which notes when each coil rises."""

import asyncio
import threading
import time

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from . import free_port

WRITE_COILS = 15


class Plc:
    def __init__(self):
        self.port = free_port()
        self.url = f"modbus://127.0.0.1:{self.port}"
        self.coils = {}
        self.rises = []  # each one's coil and Unix time

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._serve(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def pulses(self, *coils):
        return [coil for coil, _ in self.rises if coil in coils]

    async def _serve(self):
        bits = [[SimData(0, values=[False] * 32, datatype=DataType.BITS)] for _ in range(2)]
        registers = [[SimData(0, datatype=DataType.REGISTERS)] for _ in range(2)]
        device = SimDevice(1, (*bits, *registers))
        self._server = ModbusTcpServer(device, address=("127.0.0.1", self.port), trace_pdu=self._note)
        await self._server.serve_forever(background=True)

    def _note(self, is_reply, pdu):
        if not is_reply and pdu.function_code == WRITE_COILS:
            for coil, is_high in enumerate(pdu.bits, pdu.address):
                if is_high and not self.coils.get(coil):
                    self.rises.append((coil, time.time()))
                self.coils[coil] = is_high
        return pdu
