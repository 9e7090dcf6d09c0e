"""A scheduler whose tasks, of several classes, pass jobs to each other."""

from collections import deque


class Job:
    def __init__(self, number, cost, born):
        self.number = number
        self.cost = cost
        self.born = born


class UrgentJob(Job):
    pass


class Mailbox:
    def __init__(self, capacity):
        self.capacity = capacity
        self.jobs = deque()

    def __len__(self):
        return len(self.jobs)

    @property
    def is_full(self):
        return len(self.jobs) >= self.capacity

    def put(self, job):
        if isinstance(job, UrgentJob):
            self.jobs.appendleft(job)
        else:
            self.jobs.append(job)

    def take(self):
        return self.jobs.popleft()


class Task:
    def __init__(self, name):
        self.name = name
        self.inbox = Mailbox(capacity=4)
        self.wakes_at = 0
        self.runs = 0

    def is_ready(self, now):
        return now >= self.wakes_at

    def sleep(self, now, ticks):
        self.wakes_at = now + ticks

    def run(self, now):
        self.runs += 1


class Producer(Task):
    def __init__(self, name, target, period):
        super().__init__(name)
        self.target = target
        self.period = period

    def is_ready(self, now):
        return super().is_ready(now) and not self.target.inbox.is_full

    def run(self, now):
        super().run(now)
        kind = UrgentJob if self.runs % 7 == 0 else Job
        self.target.inbox.put(kind(self.runs, 1 + self.runs * self.period % 5, now))
        self.sleep(now, self.period)


class Consumer(Task):
    def is_ready(self, now):
        return bool(self.inbox) and super().is_ready(now)

    def run(self, now):
        super().run(now)
        self.handle(self.inbox.take(), now)


class Router(Consumer):
    def __init__(self, name, workers):
        super().__init__(name)
        self.workers = workers

    def handle(self, job, now):
        min(self.workers, key=lambda worker: worker.load).inbox.put(job)


class Worker(Consumer):
    def __init__(self, name, target):
        super().__init__(name)
        self.target = target

    @property
    def load(self):
        return len(self.inbox)

    def handle(self, job, now):
        self.sleep(now, job.cost)
        self.target.inbox.put(job)


class Recorder(Consumer):
    def __init__(self, name):
        super().__init__(name)
        self.waited = 0

    def handle(self, job, now):
        self.waited += now - job.born


class Scheduler:
    def __init__(self, tasks):
        self.tasks = tasks
        self.now = 0

    def tick(self):
        for task in self.tasks:
            if task.is_ready(self.now):
                task.run(self.now)
        self.now += 1


def run_until(scheduler, end):
    while scheduler.now < end:
        scheduler.tick()
    return {task.name: task.runs for task in scheduler.tasks}


def case_scheduler():
    recorder = Recorder("recorder")
    workers = [Worker(f"worker {n}", recorder) for n in range(3)]
    router = Router("router", workers)
    producers = [Producer(f"producer {period}", router, period) for period in (3, 4, 7)]
    return run_until, (Scheduler([*producers, router, *workers, recorder]), 10_000)
