-- Has wrk cycle through prepared requests. Arguments: a file of requests, each ended by a zero
-- byte; how many of them to skip; the status that every response must have.

local requests, position, expected = {}, 0, 200
local threads = {}
unexpected = 0

function setup(thread)
    threads[#threads + 1] = thread
end

function init(arguments)
    for text in assert(io.open(arguments[1], "rb")):read("*a"):gmatch("%Z+") do
        requests[#requests + 1] = text
    end
    position, expected = tonumber(arguments[2]), tonumber(arguments[3])
    -- wrk counts statuses of 400 and above by itself, at less cost than a callback.
    if expected ~= 200 then
        response = function(status)
            if status ~= expected then unexpected = unexpected + 1 end
        end
    end
end

function request()
    position = position % #requests + 1
    return requests[position]
end

function done(summary)
    local errors = summary.errors
    io.write(("\n%d %d %d %d %d\n"):format(
        summary.requests, summary.bytes, errors.connect + errors.read + errors.write,
        errors.status, threads[1]:get("unexpected")))
end
