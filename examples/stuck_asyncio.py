"""A consumer waits for a job while holding the lock that the producer needs to make one."""

import asyncio
import sys

import frametools


async def consumer(jobs, database):
    async with database:
        print(await jobs.get())


async def producer(jobs, database):
    for job in ["resize", "upload", "notify"]:
        async with database:
            await jobs.put(job)


async def main():
    jobs, database = asyncio.Queue(), asyncio.Lock()
    tasks = [asyncio.create_task(work(jobs, database), name=work.__name__) for work in (consumer, producer)]
    _, stuck = await asyncio.wait(tasks, timeout=0.1)
    if stuck:
        frametools.dump(sys.stdout)


asyncio.run(main())
