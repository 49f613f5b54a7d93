# Pooling arrays, and its gradient: a job for each map size, run in batches.

cdef enum:
    MAX_BATCH = 1024  # jobs
cdef double MAX_WORK_PER_TASK = 50e6  # for Ctrl-C


@cython.final
cdef class Batch:
    """Jobs for one parallel region. It runs when full, so that memory stays bounded."""

    cdef vector[Job] jobs
    cdef list alive  # what the jobs point to
    cdef Py_ssize_t weight
    cdef object threads

    cdef int add(self, const Job* job, Plan plan) except -1:
        self.jobs.push_back(job[0])
        self.alive.append(plan)
        self.weight += plan.program.weight()
        if self.jobs.size() == MAX_BATCH or self.weight > MAX_CACHED_BYTES:
            self.run()
        return 0

    cdef int run(self) except -1:
        cdef double work = total_work(self.jobs)
        cdef int team = choose_team(work, self.threads)
        cdef double largest_task = MAX_WORK_PER_TASK
        cdef vector[Job] finishing
        cdef size_t i
        if team > 1:
            largest_task = min(largest_task, work / team / 4)
        for i in range(self.jobs.size()):
            if self.jobs[i].work_per_task > largest_task:
                self.split_blocks(&self.jobs[i], finishing)
        run_jobs(self.jobs, team)
        run_jobs(finishing, team if total_work(finishing) > WORK_FOR_A_TEAM else 1)
        note_finished(work)
        self.jobs.clear()
        self.alive, self.weight = [], 0
        return 0

    cdef int split_blocks(self, Job* job, vector[Job]& finishing) except -1:
        cdef Plan plan = <Plan>job.plan
        cdef Py_ssize_t units = count_units(plan)
        if job.run != pool_blocks or units < 2:
            return 0
        cdef Buffer grids = allocate(job.tasks * grid_bytes(job))  # few, as each is large
        self.alive.append(grids)
        job.grids = grids.data
        finishing.push_back(job[0])
        finishing.back().run, finishing.back().scratch_bytes = finish_blocks, 0
        finishing.back().work_per_task = 2 * job.group * plan.program.bins.size()
        job.run, job.tasks = fill_units, job.tasks * units
        job.work_per_task /= units
        return 0


cdef Batch new_batch(threads):
    cdef Batch batch = Batch.__new__(Batch)
    batch.alive, batch.threads = [], threads
    return batch


def pool(Part part, list maps, cnp.ndarray sizes, cnp.ndarray vectors, threads,
         list gradients=None):
    """Pool (N, C, *spatial) `maps` into the rows of `vectors`.

    `sizes` is None, or contiguous int64 with a row for each row of `vectors`. Given `gradients`,
    which are dense and laid out like the maps, run backwards: spread `vectors` and add it to them.
    """
    cdef Batch batch = new_batch(threads)
    cdef bint backwards = gradients is not None
    cdef const int64_t* size = NULL
    if sizes is not None:
        size = <int64_t*>cnp.PyArray_DATA(sizes)
    cdef Py_ssize_t index, sample, samples, row = 0
    cdef cnp.ndarray x
    cdef Reduction reduction
    cdef Map m
    cdef Plan plan
    cdef Job job
    for index in range(len(maps)):
        x = gradients[index] if backwards and part.mean else maps[index]
        reduction = MEAN if part.mean else MAX
        if backwards and not part.mean:
            reduction = ARGMAX if cnp.PyArray_SIZE(x) < 2e9 else ARGMAX_64
        samples = cnp.PyArray_DIM(x, 0)
        for sample in range(samples if size else 1):
            m = describe(x, find_loops(x, reduction), sample,
                         size + (row + sample) * part.ndim if size else size)
            if backwards and part.mean:
                m.kind = CHANNELS_LAST  # whose grid has a slot for each piece
            plan = find_plan(part, &m)
            if m.lanes == 0 or m.outer == 0:
                continue
            job = start_job(part, &m, vectors, row + sample)
            if backwards:
                job.gradient = cnp.PyArray_BYTES(gradients[index]) + (m.data - cnp.PyArray_BYTES(x))
            if backwards and part.mean:
                plan_spreading(&job, plan)
            else:
                plan_pooling(&job, plan)
            batch.add(&job, plan)
        row += samples
    batch.run()
